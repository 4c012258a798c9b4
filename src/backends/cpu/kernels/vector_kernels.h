#pragma once

#include <cstdint>
#include <span>

#include "architectures/activation.h"
#include "base/dtype.h"
#include "simd/dispatch.h"

namespace bitfold {

struct Magnitudes {
  float largest;
  float total;  ///< not finite if any value is not
};

/// Kernels over one row. Other pointers address as many elements as the span, and an output may be the input.
struct VectorKernels {
  /// `stored` holds a dense float type.
  void (*widen)(DType dtype, const std::byte* stored, std::span<float> values);
  void (*add)(std::span<float> sums, const float* terms);
  void (*add_scaled)(std::span<float> sums, const float* terms, float factor);
  /// Subtracts the mean.
  void (*center)(std::span<const float> x, float* y);
  void (*rms_norm)(std::span<const float> x, const float* weights, float epsilon, float* y);
  /// Rotates element i of the first half with element i of the second. The tables cover one half.
  void (*rotate_halves)(std::span<float> head, const float* cosines, const float* sines);
  /// values = activation(values) * factors, which may be null.
  void (*activate)(Activation activation, std::span<float> values, const float* factors);
  /// values = cap * tanh(values / cap). An infinity stays one.
  void (*soft_cap)(std::span<float> values, float cap);

  Magnitudes (*magnitudes)(std::span<const float> x);
  /// codes = x * factor, within ±limit, rounded to nearest with ties to even.
  void (*round_scaled)(std::span<const float> x, float factor, float limit, int16_t* codes);

  /// NaN is passed over.
  float (*largest)(std::span<const float> x);
  /// Sets y = exp((x - shift) * factor), and returns its sum.
  double (*exponentials)(std::span<const float> x, float shift, float factor, float* y);
};

BITFOLD_DECLARE_KERNEL_TABLE(VectorKernels, vector_kernels)

}  // namespace bitfold
