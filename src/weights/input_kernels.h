#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "simd/dispatch.h"

namespace bitfold {

/// These decide stored bytes, so each gives the same bits on every instruction set.
struct InputKernels {
  /// The Euclidean length, summed in the order that torch uses with AVX2.
  float (*norm)(std::span<const float> x);
  /// z[i] = factors[i] * x[sources[i]].
  void (*gather)(const float* x, const uint32_t* sources, const float* factors, std::span<float> z);
  /// The orthonormal Hadamard transform of each run of `block` values, in Sylvester's order.
  void (*hadamard)(std::span<float> values, size_t block);
  void (*divide)(std::span<float> values, float divisor);
  /// Gives `levels[i]` to a value that is above i of the ascending boundaries. It compares each value with
  /// all of them.
  void (*classify)(std::span<const float> values, std::span<const float> boundaries, const int16_t* levels,
                   int16_t* codes);
  /// Rescales codes to fit ±127, and each pair of them to add up to ±`largest_pair` at most. Returns what a
  /// new unit is in the old ones.
  float (*narrow)(std::span<int16_t> codes, int largest_pair);

  /// x = scale * code(x / scale), where `code_dtype` is I8 or a float8.
  void (*round_by_scale)(std::span<float> x, float scale, DType code_dtype);
  /// The same codes, for I8.
  void (*quantize_by_scale)(std::span<const float> x, float scale, int16_t* codes);
};

BITFOLD_DECLARE_KERNEL_TABLE(InputKernels, input_kernels)

}  // namespace bitfold
