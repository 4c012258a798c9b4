#pragma once

#include <cstdint>

#include "base/dtype.h"
#include "base/matrix.h"
#include "simd/dispatch.h"

namespace bitfold {

/// In memory, a vector row is this many bit streams, word by word in turn, and column c is in stream c % 16.
/// The fields of 16 columns then lie at the same bit of their words, and unpack with plain vector shifts.
constexpr size_t kStreams = 16;

/// The most columns that a kernel unpacks at once.
constexpr size_t kRunColumns = 512;

/// Kernels move whole vectors, so they may pass the end of a codebook or a column by this many elements.
constexpr size_t kOverhang = 16;

/// Codebooks with no more values than this are held in float32, where an entry's offset still fits 16 bits.
constexpr size_t kMostSmallValues = (size_t{1} << 16) / sizeof(float);

struct PackedBand {
  /// `row_words` for each vector row, and one more word of each stream at the end.
  const uint32_t* words;
  size_t row_words;
  /// A multiple of `kStreams`.
  size_t columns;
  size_t vector_len;
  size_t main_bits;
  size_t field_bits;
  bool is_small;  ///< see `kMostSmallValues`
  DType dtype;
  const std::byte* centroids;
  const std::byte* residuals;  ///< null for none
};

struct CodebookKernels {
  /// y += Z x for each of up to `kStreamingTokens` tokens, where Z is the band's rows from `first_row` on.
  void (*add_product)(const PackedBand& band, size_t first_row, ConstFloats x, Floats y);

  /// Each row of `block` is one of up to `kRunColumns` columns. They, and `first_column`, are a multiple of
  /// `kStreams`.
  void (*decode_columns)(const PackedBand& band, size_t first_row, size_t first_column, Floats block);
};

BITFOLD_DECLARE_KERNEL_TABLE(CodebookKernels, codebook_kernels)

}  // namespace bitfold
