#include "formats/bitnet/ternary.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "base/arithmetic.h"
#include "weights/codes.h"

namespace bitfold::bitnet {
namespace {

/// The order of the sum is fixed, whatever the vector width, so that every CPU finds the same mean.
constexpr size_t kPartialSums = 8;

double total_magnitude(std::span<const float> padded) {
  std::array<double, kPartialSums> sums{};
  for (size_t first = 0; first < padded.size(); first += kPartialSums) {
#pragma GCC unroll 8
    for (size_t i = 0; i < kPartialSums; ++i) sums[i] += std::abs(padded[first + i]);
  }
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

float ternary_factor(const Tensor& master, ThreadPool& pool) {
  constexpr size_t kRowsPerTask = 64;
  const size_t columns = master.columns();
  std::vector<double> totals(master.rows());
  pool.for_each_run(totals.size(), kRowsPerTask, [&](size_t first, size_t count) {
    std::vector<float> padded(round_up(columns, kPartialSums));
    for (size_t row = first; row < first + count; ++row) {
      master.read_rows(row, std::span(padded).first(columns));
      totals[row] = total_magnitude(padded);
      if (!std::isfinite(totals[row])) master.fail_not_finite(row);
    }
  });
  const double mean =
      std::accumulate(totals.begin(), totals.end(), 0.0) / static_cast<double>(master.elements());
  return 1 / std::max(static_cast<float>(mean), 1e-5F);
}

float ternary_factor_unless_rounded(const Tensor& weights, ThreadPool& pool) {
  const size_t row_bytes = weights.byte_size() / weights.rows();
  if (!weights.derivation && magnitude_range(weights.dtype, weights.bytes().first(row_bytes)).is_ternary()) {
    const MagnitudeRange range = magnitude_range(weights.dtype, weights.bytes());
    if (range.is_ternary() && std::isnormal(range.largest)) return 1 / range.largest;
  }
  return ternary_factor(weights, pool);
}

void ternarize(std::span<float> weights, float factor) {
  float* values = weights.data();
#pragma omp simd
  for (size_t i = 0; i < weights.size(); ++i) {
    values[i] = std::copysign(std::abs(values[i] * factor) > 0.5F ? 1.0F : 0.0F, values[i]);
  }
}

}  // namespace bitfold::bitnet
