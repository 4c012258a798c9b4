// Weights in blocks of groups, whose scales are themselves small integers times a block's:
//
//   weight = unit * scale * multiplier * levels[code] - min * min_multiplier
#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/dtype.h"
#include "base/float16.h"

namespace bitfold {

struct BlockLayout {
  /// A power of two of them. Unless they are consecutive, 16.
  std::span<const int8_t> levels;
  size_t group_columns;  ///< 16, or a multiple of 32
  size_t block_columns;  ///< whole groups, and a multiple of 32
  /// 0 if a block is one group. Multipliers of 4 bits have no sign, and those of 8 have one.
  size_t multiplier_bits = 0;
  bool has_mins = false;
  /// F16 or BF16. It holds each block's scale and min exactly.
  DType scale_type = DType::F16;
  float unit = 1;

  constexpr size_t bits() const { return std::bit_width(levels.size() - 1); }
  constexpr size_t groups_per_block() const { return block_columns / group_columns; }
  constexpr bool is_consecutive() const {
    for (size_t i = 1; i < levels.size(); ++i) {
      if (levels[i] != levels[i - 1] + 1) return false;
    }
    return true;
  }
};

/// The integers from `-2^(Bits - 1)` up, or from `Lowest`.
template <size_t Bits, int Lowest = -(1 << (Bits - 1))>
inline constexpr auto kConsecutiveLevels = [] {
  std::array<int8_t, size_t{1} << Bits> levels{};
  for (size_t i = 0; i < levels.size(); ++i) levels[i] = static_cast<int8_t>(Lowest + static_cast<int>(i));
  return levels;
}();

/// One row. What a layout lacks stays as it is made: multipliers of one, and mins of zero.
struct BlockRow {
  BlockRow(const BlockLayout& layout, size_t columns)
      : codes(columns),
        multipliers(columns / layout.group_columns, 1),
        min_multipliers(multipliers),
        scales(columns / layout.block_columns),
        mins(scales) {}

  float group_scale(const BlockLayout& layout, size_t group) const {
    return layout.unit * scales[group / layout.groups_per_block()] * static_cast<float>(multipliers[group]);
  }
  float group_min(const BlockLayout& layout, size_t group) const {
    return mins[group / layout.groups_per_block()] * static_cast<float>(min_multipliers[group]);
  }

  void decode(const BlockLayout& layout, std::span<float> weights) const {
    for (size_t group = 0; group < multipliers.size(); ++group) {
      const float scale = group_scale(layout, group);
      const float min = group_min(layout, group);
      for (size_t i = group * layout.group_columns; i < (group + 1) * layout.group_columns; ++i) {
        weights[i] = scale * static_cast<float>(layout.levels[codes[i]]) - min;
      }
    }
  }

  std::vector<uint8_t> codes;
  std::vector<int8_t> multipliers;
  std::vector<int8_t> min_multipliers;
  std::vector<float> scales;
  std::vector<float> mins;
};

/// Eight columns take their magnitudes from one or two points, and their signs apart. A code is the index of
/// a magnitude among the first eight levels, and a sign above it.
struct Lattice {
  /// Words of eight codes, in which byte i has column i in its low half, and column 4 + i in its high half.
  /// There are 256 to 2048 of eight columns and two bits, or 256 or 512 of four columns.
  std::span<const uint32_t> points{};
  size_t columns = 0;
  /// Of each eight columns, an even number are negative.
  bool even_signs = false;
  /// Eight columns have one sign.
  bool shared_sign = false;
};

}  // namespace bitfold
