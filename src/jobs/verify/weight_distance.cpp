#include "jobs/verify/weight_distance.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/round_to_dtype.h"

namespace bitfold {
namespace {

/// Sums over the elements of some rows.
struct Sums {
  double error = 0;
  double actual = 0;
  double expected = 0;
  double product = 0;
  bool is_copy = true;

  Sums operator+(const Sums& other) const {
    return {error + other.error, actual + other.actual, expected + other.expected, product + other.product,
            is_copy && other.is_copy};
  }
};

Sums sum_up(std::span<const float> actual, std::span<const float> expected) {
  Sums sums{.is_copy = std::ranges::equal(actual, expected, is_rounding_of)};
  for (size_t i = 0; i < actual.size(); ++i) {
    const double ours = actual[i];
    const double theirs = expected[i];
    sums.error += (ours - theirs) * (ours - theirs);
    sums.actual += ours * ours;
    sums.expected += theirs * theirs;
    sums.product += ours * theirs;
  }
  return sums;
}

/// A row of zeros, or a run of rows that points elsewhere. The coarsest methods keep a cosine of about 0.7.
std::optional<size_t> find_lost_row(std::span<const Sums> rows, const Sums& total) {
  constexpr double kLeastCosine = 0.3;
  const double telling_size = total.expected / static_cast<double>(rows.size()) / 4;
  for (size_t first = 0; first < rows.size(); ++first) {
    if (rows[first].actual == 0 && rows[first].expected > telling_size) return first;
    if (first % kDecodedRowsPerTask != 0 || first + kDecodedRowsPerTask > rows.size()) continue;
    const auto run = rows.subspan(first, kDecodedRowsPerTask);
    const Sums sums = std::accumulate(run.begin(), run.end(), Sums{});
    if (sums.expected > telling_size * kDecodedRowsPerTask &&
        sums.product < kLeastCosine * std::sqrt(sums.actual * sums.expected)) {
      return first;
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_rounding_of(float actual, float expected) {
  return actual == expected || actual == round_to_dtype(DType::BF16, expected) ||
         actual == round_to_dtype(DType::F16, expected) ||
         actual == (expected + 1) - 1;  // a GGUF stores Gemma's norms plus one
}

Rows::Rows(CodedMatrix matrix)
    : shape{matrix.rows, matrix.columns()}, read(std::bind_front(decode_rows, std::move(matrix))) {}

Rows::Rows(const Module& module)
    : shape{module.out_features(), module.in_features()}, read([module](size_t first, Floats rows) {
        module.read_outputs(first, {rows.data, rows.rows * rows.columns});
      }) {}

Rows::Rows(Tensor tensor, const Shape& matrix) : shape(matrix) {
  read = [tensor = std::move(tensor)](size_t first, Floats rows) {
    tensor.read(first * rows.columns, {rows.data, rows.rows * rows.columns});
  };
}

WeightDistance distance_between(const Rows& actual, const Rows& expected, ThreadPool& pool) {
  std::vector<Sums> rows(actual.shape[0]);
  pool.for_each_run(rows.size(), kDecodedRowsPerTask, [&](size_t first, size_t count) {
    thread_local Matrix ours;
    thread_local Matrix theirs;
    ours.reshape(count, actual.shape[1]);
    theirs.reshape(count, actual.shape[1]);
    actual.read(first, ours);
    expected.read(first, theirs);
    for (size_t row = 0; row < count; ++row) rows[first + row] = sum_up(ours.row(row), theirs.row(row));
  });
  const Sums total = std::accumulate(rows.begin(), rows.end(), Sums{});
  const double error =
      total.error == 0 ? 0 : std::sqrt(total.error / (total.expected == 0 ? total.error : total.expected));
  return {error, total.is_copy, find_lost_row(rows, total)};
}

}  // namespace bitfold
