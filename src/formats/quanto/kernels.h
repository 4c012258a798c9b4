#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "simd/dispatch.h"

namespace bitfold {

struct QuantoKernels {
  /// Quantizes one row of a model whose type is `dtype`, and returns its scale: NaN if a weight is not
  /// finite.
  float (*quantize_int8)(std::span<const float> row, DType dtype, int8_t* codes);
};

BITFOLD_DECLARE_KERNEL_TABLE(QuantoKernels, quanto_kernels)

}  // namespace bitfold
