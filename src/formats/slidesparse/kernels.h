// Products with FP8 weights, which are the top bits of halves and so widen with a shift and a mask.
//
// A row is padded, and held as 16-bit pairs: pair i has column i in its low byte, and the i-th column of the
// row's second half in its high byte. Widening then moves nothing across lanes.
#pragma once

#include <cstdint>
#include <span>

#include "base/dtype.h"
#include "base/float16.h"
#include "simd/dispatch.h"

namespace bitfold {

constexpr size_t kFloat8ColumnAlignment = 64;

/// What the kernels' weights must be multiplied by: E4M3 has a smaller exponent bias than a half.
constexpr float float8_unit(DType dtype) { return dtype == DType::F8_E4M3 ? 256 : 1; }

struct Float8Kernels {
  /// One row times a token that is padded like it.
  float (*dot)(DType dtype, std::span<const uint16_t> pairs, const float* token);
  /// One row, in the order of its columns.
  void (*widen)(DType dtype, std::span<const uint16_t> pairs, Float16* row);
};

BITFOLD_DECLARE_KERNEL_TABLE(Float8Kernels, float8_kernels)

}  // namespace bitfold
