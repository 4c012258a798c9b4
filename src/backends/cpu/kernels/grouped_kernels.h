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

/// How a row is cut up, on both sides of the product.
struct Grouping {
  size_t groups;
  size_t group_columns;
  Coding coding;  ///< a plain one, and under 8 bits if the instruction set pairs its byte products

  bool operator==(const Grouping&) const = default;

  constexpr size_t padded_group() const { return round_up(group_columns, kBlockColumns); }
  constexpr size_t padded_columns() const { return groups * padded_group(); }
  constexpr size_t line_bytes() const { return kPanelRows * padded_columns() * code_bits(coding) / 8; }
  /// A panel's factors are, group by group, the scales of its rows and then their shifts.
  constexpr size_t panel_factors() const { return groups * 2 * kPanelRows; }
  /// An outlier takes about half as long as a block, so this bounds what any input can cost.
  constexpr size_t max_outliers() const { return 16 + padded_columns() / kBlockColumns; }

  /// A rounded token is its padded codes; then floats: for each group, its blocks' scales and its sum; then
  /// the number of its outliers, as 32 bits, and those.
  constexpr size_t outlier_count_offset() const {
    return padded_columns() + groups * (padded_group() / kBlockColumns + 1) * sizeof(float);
  }
  constexpr size_t outliers_offset() const { return outlier_count_offset() + sizeof(uint32_t); }
  constexpr size_t token_bytes() const { return outliers_offset() + max_outliers() * sizeof(Outlier); }
};

/// Whole panels of one matrix. Each is its factors and then its lines, so that a token reads one stream.
struct GroupedPanels {
  Grouping grouping;
  const uint8_t* data;
  size_t panel_bytes;
  DType factor_type;
  const float* bias;  ///< padded like the rows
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
