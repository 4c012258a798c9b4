// Loops that do nothing but what they measure.
#pragma once

#include <cstdint>
#include <span>

#include "simd/dispatch.h"

namespace bitfold {

struct LimitKernels {
  /// The size is a multiple of 1024. Returns a checksum.
  uint32_t (*read)(std::span<const uint8_t> memory);
  /// These return how many multiply-adds they did. The 8-bit ones are summed in the fastest way that there
  /// is.
  size_t (*multiply_bytes)(size_t rounds);
  size_t (*multiply_floats)(size_t rounds);
};

BITFOLD_DECLARE_DOT_KERNEL_TABLE(LimitKernels, limit_kernels)

}  // namespace bitfold
