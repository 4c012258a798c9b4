#include "model/byte_head.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/backend.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "base/arithmetic.h"

namespace bitfold {
namespace {

constexpr size_t kSlabRows = 4096;
constexpr float kLeastScale = 1e-30F;

/// It lasts until the thread's next call.
std::span<float> widened_row(const Tensor& head, size_t row, Isa isa) {
  thread_local Buffer<float> buffer;
  const std::span<float> values = buffer.scratch(head.columns());
  vector_kernels(isa).widen(head.dtype, head.row_data(row), values);
  if (row % kSlabRows == 0) head.release();
  return values;
}

/// Each column's mean magnitude. A faint column may meet a large activation, which would magnify an error
/// that is small only beside the rest of its row.
std::vector<float> column_scales(const Tensor& head, Runtime& runtime) {
  Matrix slab_sums(ceil_div(head.rows(), kSlabRows), head.columns());
  runtime.pool.for_each_run(head.rows(), kSlabRows, [&](size_t first, size_t count) {
    float* sums = slab_sums.row(first / kSlabRows).data();
    for (size_t row = first; row < first + count; ++row) {
      const std::span<const float> values = widened_row(head, row, runtime.isa);
#pragma omp simd
      for (size_t i = 0; i < values.size(); ++i) sums[i] += std::abs(values[i]);
    }
  });
  std::vector<float> scales(head.columns(), kLeastScale);
  for (size_t slab = 0; slab < slab_sums.rows(); ++slab)
    vector_kernels(runtime.isa)
        .add_scaled(scales, slab_sums.row(slab).data(), 1 / static_cast<float>(head.rows()));
  if (!std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); }))
    head.fail("has a NaN or an infinity", "download or save the model again");
  return scales;
}

}  // namespace

bool has_byte_head(const ModelSpec& spec, const Weights& weights) {
  const Runtime& runtime = weights.runtime();
  return spec.head.suits_bytes && spec.head.is_tied && !weights.has_module(spec.head.module) &&
         weights.is_compressed() && !runtime.exact && !runtime.backend &&
         runtime.activation_bits.value_or(8) <= 8;
}

LinearPtr byte_head(const Tensor& head, Runtime& runtime) {
  const VectorKernels& kernels = vector_kernels(runtime.isa);
  const auto scaling =
      std::make_shared<Transform>(std::vector<uint32_t>(head.columns()), column_scales(head, runtime));
  std::iota(scaling->sources.begin(), scaling->sources.end(), 0);
  const auto evened_row = [&, divisors = scaling->factors.data()](size_t row) {
    const std::span<float> values = widened_row(head, row, runtime.isa);
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] /= divisors[i];
    return values;
  };

  std::vector<float> scales(head.rows());
  runtime.pool.for_each(scales.size(), [&](size_t row) {
    scales[row] = std::max(kernels.magnitudes(evened_row(row)).largest / INT8_MAX, kLeastScale);
  });
  const auto read_codes = [&](size_t row, std::span<uint8_t> codes) {
    thread_local Buffer<int16_t> buffer;
    int16_t* levels = buffer.scratch(codes.size()).data();
    kernels.round_scaled(evened_row(row), 1 / scales[row], INT8_MAX, levels);
#pragma omp simd
    for (size_t i = 0; i < codes.size(); ++i) codes[i] = static_cast<uint8_t>(levels[i] - INT8_MIN);
  };
  const CodedMatrix rounded{head.name,
                            head.rows(),
                            {head.columns(), scaling},
                            {{head.columns(), TableTerm{int8_codebook(), read_codes}}},
                            scales};
  LinearPtr linear = make_linear({&rounded, 1}, runtime);
  head.release();
  return linear;
}

}  // namespace bitfold
