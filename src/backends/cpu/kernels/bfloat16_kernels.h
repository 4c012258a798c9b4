// Batches whose tokens are rounded to bfloat16, for the instruction sets that `has_bfloat16`.
#pragma once

#include "backends/cpu/kernels/float_kernels.h"
#include "base/float16.h"

namespace bitfold {

/// These products go in squares: so many tokens, rows and columns at a time.
constexpr size_t kSquareSide = 32;

struct Bfloat16Kernels {
  /// Pads the token with zeros to whole squares.
  void (*round)(std::span<const float> token, BFloat16* target);
  /// y = x Wᵀ + bias, for weights of bfloat16. `x` can be read, and `scratch` holds the weights, as whole
  /// squares.
  void (*multiply)(const DenseRows& weights, const float* bias, MatrixView<const BFloat16> x, Floats y,
                   BFloat16* scratch);
};

BITFOLD_DECLARE_COPY(avx512bf16, Bfloat16Kernels, bfloat16_kernels)
BITFOLD_DECLARE_COPY(amx, Bfloat16Kernels, bfloat16_kernels)

/// Null where there are none.
inline const Bfloat16Kernels* bfloat16_kernels([[maybe_unused]] Isa isa) {
  return BITFOLD_ON_X86(has_bfloat16(isa),
                        isa == Isa::Amx ? &amx::bfloat16_kernels : &avx512bf16::bfloat16_kernels, nullptr);
}

}  // namespace bitfold
