// Codes of four bits that are held in fewer, and expanded to the grouped product's panels as it runs.
//
// A run is 256 columns. It starts with its rows' F16 scales. A byte of each row then holds two groups'
// multipliers, which are odd, halved. Lines follow, in which a row has one word, as everywhere.
//
// A lattice's points go in pairs, one to each half of a word. First come the low bytes of their indices, two
// pairs to a line; then each higher bit, for which bit j of a byte goes with that byte of the jth line of
// eight; then the signs. Bit j of each nibble there is for the same nibble in the jth line of four, or if
// points have one sign, bit j is for the jth line.
//
// Ternary codes go five to a byte, as the first digits in base 3 of a fraction. They are those of five steps.
#pragma once

#include "backends/cpu/kernels/grouped_kernels.h"

namespace bitfold {

struct Compaction {
  static constexpr size_t kRunColumns = 256;
  static constexpr size_t kRunLines = kRunColumns / 8;
  static constexpr size_t kScaleBytes = kPanelRows * sizeof(uint16_t);
  static constexpr size_t kDigits = 5;

  size_t run_groups;
  /// As in a Lattice. None for ternary codes.
  const uint32_t* points = nullptr;
  size_t index_bits = 0;
  size_t point_columns = 0;
  bool shared_sign = false;
  /// Each point with its high half folded into the gaps of its low half: all low bytes, then all high ones.
  const uint8_t* point_bytes = nullptr;
  size_t run_bytes = 0;

  constexpr size_t fold() const { return point_columns == 4 ? 12 : 14; }
  constexpr size_t pairs() const { return kRunColumns / point_columns / 2; }
  constexpr size_t factor_bytes() const { return kScaleBytes + run_groups / 2 * kPanelRows; }
  constexpr size_t first_sign_line() const { return pairs() * index_bits / 16; }
  constexpr size_t lines() const {
    return points == nullptr ? ceil_div(2 * kRunLines, kDigits)
                             : first_sign_line() + (shared_sign ? 1 : kRunLines / 4);
  }
};

struct CompactKernels {
  /// Scales become float32, which keeps the lines after them aligned.
  void (*expand)(const Compaction& compaction, const uint8_t* compact, size_t runs, uint8_t* expanded);
};

BITFOLD_DECLARE_LOOK_UP_KERNEL_TABLE(CompactKernels, compact_kernels)

}  // namespace bitfold
