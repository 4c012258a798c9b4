// Codebooks of bytes, which are looked up in registers to make the grouped product's lines.
//
// A slab is `kPanelRows` vector rows, and its indices lie like the codes of a panel. Each element of the
// vectors has a table of its own, so a slab expands to one panel for each element.
#pragma once

#include "backends/cpu/kernels/integer_kernels.h"

namespace bitfold {

/// Some columns of one codebook's indices in a slab.
struct IndexLines {
  size_t bits;
  const uint8_t* lines;       ///< in `plain_coding(bits)`
  const uint8_t* high_lines;  ///< in `Coding::Plain2`, for bits beyond eight
  const uint8_t* table;       ///< of `table_entries(bits)` bytes
  /// A slab is read once for each element. Meanwhile the next is fetched, `pace` bytes for each line read.
  const uint8_t* upcoming;
  size_t pace;
};

constexpr size_t table_entries(size_t bits) { return bits > 8 ? 1024 : bits > 6 ? 256 : bits > 4 ? 64 : 16; }

/// Runs of `run_lines` lines, a multiple of eight. Each follows a line of its scales.
struct ByteRuns {
  uint8_t* data;
  size_t runs;
  size_t run_lines;
  float scale;
};

struct ByteCodebookKernels {
  /// Writes the runs whole.
  void (*look_up)(const IndexLines& indices, const ByteRuns& target);
  /// Adds to their bytes.
  void (*add)(const IndexLines& indices, const ByteRuns& target);
};

BITFOLD_DECLARE_LOOK_UP_KERNEL_TABLE(ByteCodebookKernels, byte_codebook_kernels)

}  // namespace bitfold
