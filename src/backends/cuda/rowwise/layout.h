// Weights that lie row by row. These kernels have been timed on a GPU, and so are the default for every
// coding that they have. Those of tiles.h are to replace them, and this whole folder, once they have been
// timed too.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/tiles.h"

namespace bitfold::cuda::rowwise {

/// All but Vectors are in chunks of `kChunkBytes`. codings.cuh has the order within a chunk.
enum class Codes {
  Bytes,
  Table4,
  Table2,
  Affine4,
  Affine2,
  NarrowAffine4,
  NarrowAffine2,
  Float8,
  Halves,
  Vectors
};

constexpr int kChunkBytes = 64;
constexpr int kWideGroup = 128;
constexpr int kNarrowGroup = 32;
constexpr int kSliceRows = 8;

struct Description {
  Codes codes;
  int field_bits;
  size_t row_bytes;
  /// A scale and a shift, as halves, in the order of `first_group`.
  const uint32_t* groups;

  bool has_integers() const { return codes < Codes::Float8; }
};

/// Where a row's first scale and shift are. Those of its next group lie `kTileRows` further on, and those of
/// the row that shares its lanes lie beside them.
constexpr size_t first_group(size_t row, size_t row_groups) {
  return row / kTileRows * row_groups * kTileRows + row % 8 * 2 + row % kTileRows / 8;
}

}  // namespace bitfold::cuda::rowwise
