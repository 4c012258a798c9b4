// The product of float activations and weights of the form `scale * code - shift`, with a scale and a shift
// for each group of a row's columns. Activations are rounded to 8 bits with a scale for each block of a
// group. A token's outliers would coarsen their blocks, so they are set aside and multiplied in float32.
// Panels are laid out as in backends/cpu/kernels/integer_kernels.h.
#pragma once

#include "backends/cpu/kernels/integer_kernels.h"
#include "base/dtype.h"

namespace bitfold {

/// Blocks of 128 cost a real model 0.8% of perplexity. So many nibble products also fit two 16-bit sums.
constexpr size_t kBlockColumns = 32;

/// An activation that is kept as it is. Its code is zero.
struct Outlier {
  uint32_t group;
  uint32_t padded_column;
  float value;
};

constexpr bool has_half_blocks(Coding coding) {
  return coding == Coding::Plain2 || coding == Coding::Plain3 || coding == Coding::Plain6 ||
         coding == Coding::Table4;
}

/// How a row is cut up, on both sides of the product.
struct Grouping {
  size_t groups;
  size_t group_columns;
  Coding coding;  ///< a plain one, or Table4
  /// Half of `kBlockColumns` is for an even number of groups of that size, in a coding that
  /// `has_half_blocks`.
  size_t block_columns = kBlockColumns;

  bool operator==(const Grouping&) const = default;

  constexpr size_t padded_group() const { return round_up(group_columns, block_columns); }
  constexpr size_t padded_columns() const { return groups * padded_group(); }
  constexpr size_t line_bytes() const { return kPanelRows * padded_columns() * code_bits(coding) / 8; }
  /// As floats, a panel's factors are, group by group, the scales of its rows and then their shifts.
  constexpr size_t panel_factors() const { return groups * 2 * kPanelRows; }
  /// An outlier takes about half as long as a block, so this bounds what any input can cost.
  constexpr size_t max_outliers() const { return 16 + padded_columns() / kBlockColumns; }

  /// A rounded token is its padded codes; then floats: for each group, its blocks' scales and its sum; then
  /// the number of its outliers, as 32 bits, and those.
  constexpr size_t outlier_count_offset() const {
    return padded_columns() + groups * (padded_group() / block_columns + 1) * sizeof(float);
  }
  constexpr size_t outliers_offset() const { return outlier_count_offset() + sizeof(uint32_t); }
  constexpr size_t token_bytes() const { return outliers_offset() + max_outliers() * sizeof(Outlier); }
};

/// How a panel stores its scales and shifts: for each run of groups, the rows' scales and then any mins. Then
/// come lines with a word for each row, which hold each group's multiplier, and after it that of its min.
///
///   scale = unit * run's scale * multiplier        shift = scale * zero + run's min * its multiplier
struct Factors {
  DType type;
  size_t run_groups = 1;
  bool has_mins = true;
  size_t multiplier_bits = 0;  ///< none; 4, with no sign; or 8, with one
  float zero = 0;              ///< the byte that stands for nothing
  float unit = 1;

  constexpr size_t per_group() const { return has_mins ? 2 : 1; }
  constexpr size_t float_bytes(size_t groups) const {
    return groups / run_groups * per_group() * kPanelRows * (type == DType::F32 ? 4 : 2);
  }
  constexpr size_t bytes(size_t groups) const {
    return float_bytes(groups) + ceil_div(groups * per_group() * multiplier_bits, 32) * kLineBytes;
  }
};

/// Whole panels of one matrix. Each is its factors and then its lines, so that a token reads one stream.
struct GroupedPanels {
  Grouping grouping;
  const uint8_t* data;
  size_t panel_bytes;
  Factors factors;
  const uint8_t* table;  ///< 16 bytes
  const float* bias;     ///< padded like the rows
  size_t rows;
};

struct GroupedKernels {
  void (*round)(const float* token, const Grouping& grouping, uint8_t* rounded);

  /// With the rows rounded up to whole tiles, `factors` holds theirs as floats, and beyond `kStreamingTokens`
  /// tokens, `unpacked` holds a byte for each padded weight.
  void (*multiply)(const GroupedPanels& weights, MatrixView<const uint8_t> tokens, Floats y, float* factors,
                   uint8_t* unpacked);
};

BITFOLD_DECLARE_KERNEL_TABLE(GroupedKernels, grouped_kernels)

}  // namespace bitfold
