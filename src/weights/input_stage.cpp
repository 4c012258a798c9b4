#include "weights/input_stage.h"

#include <algorithm>

#include "weights/codes.h"
#include "weights/input_kernels.h"

namespace bitfold {
namespace {

void scale(std::span<float> token, float factor) {
  float* values = token.data();
#pragma omp simd
  for (size_t i = 0; i < token.size(); ++i) values[i] *= factor;
}

void round_by_peak(DType codes, std::span<float> token) {
  const float peak = magnitude_range(DType::F32, std::as_bytes(token)).largest;
  const float factor = largest_code(codes) / std::max(peak, RoundByPeak::kLeastPeak);
  scale(token, factor);
  round_to_codes(codes, token);
  scale(token, 1 / factor);
}

}  // namespace

void Transform::apply(std::span<const float> features, std::span<float> columns, Isa isa,
                      float divisor) const {
  const InputKernels& kernels = input_kernels(isa);
  kernels.gather(features.data(), sources.data(), factors.data(), columns);
  if (divisor != 1) kernels.divide(columns, divisor);
  if (hadamard_block > 1) kernels.hadamard(columns, hadamard_block);
}

void Transform::apply_transposed(std::span<float> columns, std::span<float> features, Isa isa) const {
  if (hadamard_block > 1) input_kernels(isa).hadamard(columns, hadamard_block);
  for (size_t i = 0; i < columns.size(); ++i) features[sources[i]] = factors[i] * columns[i];
}

void InputStage::apply_transform(std::span<const float> token, std::span<float> columns, Isa isa,
                                 float divisor) const {
  if (transform) return transform->apply(token, columns, isa, divisor);
  std::ranges::copy(token, columns.begin());
  if (divisor != 1) input_kernels(isa).divide(columns, divisor);
}

void InputStage::apply(std::span<const float> token, std::span<float> columns, Isa isa) const {
  if (const auto* direction = std::get_if<RoundDirection>(&rounding)) {
    const Codebook& codebook = *direction->codebook;
    const float length = input_kernels(isa).norm(token);
    apply_transform(token, columns, isa, length + direction->epsilon);
    for (float& value : columns) value = length * codebook.centroids[codebook.index_of(value)];
    return;
  }
  apply_transform(token, columns, isa);
  if (const auto* by_peak = std::get_if<RoundByPeak>(&rounding)) round_by_peak(by_peak->codes, columns);
  if (const auto* by_scale = std::get_if<RoundByScale>(&rounding)) {
    input_kernels(isa).round_by_scale(columns, by_scale->scale, by_scale->codes);
  }
}

}  // namespace bitfold
