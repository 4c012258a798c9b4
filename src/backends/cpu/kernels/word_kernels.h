#pragma once

#include <cstdint>

#include "base/matrix.h"
#include "simd/dispatch.h"

namespace bitfold {

/// A stretch of some vectors, as 16-bit integers. Each is scaled to one length, so no dot product overflows.
struct alignas(64) WordPanel {
  static constexpr size_t kVectors = 32;
  static constexpr size_t kDepth = 256;

  float scales[kVectors];
  int16_t pairs[kDepth / 2][kVectors][2];
};

struct WordKernels {
  /// Each takes at most a panel's worth, and pads it with zeros.
  void (*pack_columns)(ConstFloats vectors, WordPanel& panel);
  void (*pack_rows)(ConstFloats vectors, WordPanel& panel);

  /// `sums` has a square for each of the others. Row i and column j gain the dot of a's ith vector and its
  /// jth.
  void (*add_dots)(const WordPanel& a, std::span<const WordPanel* const> others, size_t depth, float* sums);
  /// y = addend + those sums.
  void (*finish)(const float* sums, ConstFloats addend, Floats y);
};

BITFOLD_DECLARE_DOT_KERNEL_TABLE(WordKernels, word_kernels)

}  // namespace bitfold
