#include "backends/cpu/products/exact_linear.h"

#include <algorithm>

#include "backends/cpu/products/dense_linear.h"
#include "backends/cpu/products/staged_linear.h"
#include "base/float16.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

void round_to_bfloat16(std::span<float> values) {
  float* data = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) data[i] = static_cast<float>(BFloat16::from(data[i]));
}

/// An input stage that does not round is folded into the weights.
void decode_for_product(const CodedMatrix& matrix, size_t first_row, Floats rows) {
  (matrix.input.rounds() ? decode_terms : decode_rows)(matrix, first_row, rows);
  if (!matrix.runs_in_bfloat16) return;
  for (size_t row = 0; row < rows.rows; ++row) round_to_bfloat16(rows.row(row));
}

std::vector<float> bias_for_product(const CodedMatrix& matrix) {
  std::vector<float> bias = matrix.bias;
  if (matrix.runs_in_bfloat16) round_to_bfloat16(bias);
  return bias;
}

LinearPtr with_roundings(const CodedMatrix& matrix, LinearPtr product, Runtime& runtime) {
  if (matrix.input.rounds()) {
    product = with_input_stage(matrix.input, std::move(product), runtime);
  } else if (matrix.runs_in_bfloat16) {
    const auto round = [](std::span<const float> token, std::span<float> rounded) {
      std::ranges::copy(token, rounded.begin());
      round_to_bfloat16(rounded);
    };
    product = with_preparation(matrix.columns(), round, std::move(product), runtime);
  }
  if (matrix.runs_in_bfloat16) product = with_finish(std::move(product), round_to_bfloat16, runtime);
  return with_output_rounding({&matrix, 1}, std::move(product), runtime);
}

}  // namespace

LinearPtr exact_linear(const CodedMatrix& matrix, Runtime& runtime) {
  Matrix weights(matrix.rows, matrix.columns());
  runtime.pool.for_each_run(matrix.rows, kDecodedRowsPerTask, [&](size_t first, size_t count) {
    decode_for_product(matrix, first, weights.view().slice_rows(first, count));
  });
  return with_roundings(matrix, dense_linear(std::move(weights), bias_for_product(matrix), runtime), runtime);
}

LinearPtr undecoded_linear(const CodedMatrix& matrix, Runtime& runtime) {
  const auto decode = [matrix](size_t first_row, Floats rows) {
    decode_for_product(matrix, first_row, rows);
  };
  return with_roundings(
      matrix, decoding_linear(matrix.rows, matrix.columns(), decode, bias_for_product(matrix), runtime),
      runtime);
}

}  // namespace bitfold
