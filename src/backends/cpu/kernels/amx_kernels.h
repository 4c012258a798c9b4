// Batches on AMX's tiles. Weights are unpacked by the AVX-512 kernels first.
#pragma once

#include "backends/cpu/kernels/attention_kernels.h"
#include "backends/cpu/kernels/bfloat16_kernels.h"
#include "backends/cpu/kernels/grouped_kernels.h"
#include "backends/cpu/kernels/word_kernels.h"

namespace bitfold {

/// Floats of scratch for attention, besides `attention_scratch_per_query`.
constexpr size_t amx_attention_scratch(const PageLayout& layout, size_t queries) {
  return (kPagePositions + round_up(queries, kSquareSide) / 2) * layout.padded_dim();
}

struct AmxKernels {
  /// As `IntegerKernels::multiply`, to the bit, for tokens of bytes. `x` can be read as whole squares, and a
  /// token is padded with zeros to whole cache lines. So many columns of `unpacked` can be read.
  void (*multiply_bytes)(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x,
                         Floats y);
  /// A tile cannot scale a block's sums, so the weights are decoded to bfloat16, into `scratch`.
  void (*multiply_grouped)(const GroupedPanels& weights, const uint8_t* unpacked,
                           MatrixView<const BFloat16> x, Floats y, BFloat16* scratch);
  /// With queries, keys, values and their weights rounded to bfloat16.
  void (*attend)(const AttentionTask& task, float* scratch);
  /// The same sums as any other instruction set's, from panels of another layout.
  const WordKernels* words;
};

BITFOLD_DECLARE_COPY(amx, AmxKernels, amx_kernels)

/// Null where there are none.
inline const AmxKernels* amx_kernels([[maybe_unused]] Isa isa) {
  return BITFOLD_ON_X86(isa == Isa::Amx, &amx::amx_kernels, nullptr);
}

namespace amx {
// The entries that have files of their own.
void attend_in_squares(const AttentionTask& task, float* scratch);
extern const WordKernels words_in_squares;
}  // namespace amx

}  // namespace bitfold
