#pragma once

#include "base/dtype.h"
#include "base/matrix.h"
#include "simd/dispatch.h"

namespace bitfold {

/// Row-major BF16, F16 or F32 weights, as a file stores them. `data` need not be aligned.
struct DenseRows {
  const std::byte* data;
  DType dtype;
  size_t rows;
  size_t columns;
};

struct FloatKernels {
  /// y = x Wᵀ + bias in float32. `bias` has one entry a row. Beyond `kStreamingTokens` tokens, `scratch`
  /// holds `columns` floats for each row, with the rows rounded up to whole panels.
  void (*multiply)(const DenseRows& weights, const float* bias, ConstFloats x, Floats y, float* scratch);

  /// c += factor * a b. `scratch` holds b, with its columns rounded up to whole panels.
  void (*add_product)(ConstFloats a, ConstFloats b, float factor, Floats c, float* scratch);
};

BITFOLD_DECLARE_KERNEL_TABLE(FloatKernels, float_kernels)

}  // namespace bitfold
