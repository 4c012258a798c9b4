#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "simd/dispatch.h"

namespace bitfold {

/// Weights of the form `scale * code - shift`. Under 8 bits, codes run from 0 to `largest_code`. At 8 bits
/// they have signs, and the shift is zero.
struct AffineGrid {
  DType dtype;  ///< the model's, which holds the scale and the shift
  float largest_code;
  float scale;
  float shift;
};

/// `dtype` is the model's type, and `code_dtype` is I8 or a float8. Other pointers address as many elements
/// as the span.
struct QuantoKernels {
  /// Returns the row's scale: NaN if a weight is not finite.
  float (*quantize_row)(std::span<const float> row, DType dtype, DType code_dtype, uint8_t* codes);

  /// From the least weight to the greatest. The scale is not finite if a weight is not.
  AffineGrid (*span_group)(std::span<const float> group, DType dtype, float largest_code);
  void (*quantize_group)(std::span<const float> group, const AffineGrid& grid, uint8_t* codes);
  /// One step of HQQ: the size of each weight's error, and the shift that the weight asks for.
  void (*propose_shifts)(std::span<const float> group, const AffineGrid& grid, float beta, float* errors,
                         float* shifts);

  /// For error feedback, which rounds in float32. The sum of each squared error times its cost.
  float (*rounding_loss)(std::span<const float> group, const float* costs, const AffineGrid& grid);
  /// Each value has its own scale and shift, and is replaced by its error. Affine codes are U8.
  void (*round_column)(std::span<float> values, const float* scales, const float* shifts, DType code_dtype,
                       float largest_code, uint8_t* codes);
};

BITFOLD_DECLARE_KERNEL_TABLE(QuantoKernels, quanto_kernels)

}  // namespace bitfold
