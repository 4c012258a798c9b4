// The product of float activations and weights of the form `scale * code - shift`, with a scale and a shift
// for each group of a row's columns. Activations are rounded to 8 bits with a scale for each block of a
// group. A token's outliers would coarsen their blocks, so they are set aside and multiplied in float32.
// Lines of codes are laid out as in backends/cpu/kernels/integer_kernels.h.
#pragma once

#include "backends/cpu/kernels/integer_kernels.h"
#include "base/dtype.h"

namespace bitfold {

/// Blocks of 128 cost a real model 0.8% of perplexity. So many nibble products also fit two 16-bit sums.
constexpr size_t kBlockColumns = 32;

constexpr bool has_half_blocks(Coding coding) {
  return coding == Coding::Plain2 || coding == Coding::Plain3 || coding == Coding::Plain6 ||
         coding == Coding::Table4;
}

/// What comes before each run of groups in a panel: the rows' scales, any mins, and then a byte of each row
/// for each group's multiplier, and after it for that of its min.
///
///   weight = unit * run's scale * multiplier * (byte - zero) - run's min * its multiplier
struct Factors {
  DType type;
  size_t run_groups = 1;  ///< a power of two
  bool has_mins = true;
  /// None; 8, with a sign; or 4, with none, and with that of the min in the high half of the same byte.
  size_t multiplier_bits = 0;
  int32_t zero = 0;
  float unit = 1;

  bool operator==(const Factors&) const = default;

  constexpr size_t per_group() const { return has_mins ? 2 : 1; }
  constexpr size_t float_bytes() const { return per_group() * kPanelRows * (type == DType::F32 ? 4 : 2); }
  constexpr size_t multiplier_bytes() const { return per_group() * kPanelRows * multiplier_bits / 8; }
  constexpr size_t bytes() const { return float_bytes() + run_groups * multiplier_bytes(); }
};

/// How a row is cut up, on both sides of the product. In a panel, each run's factors are followed by its
/// lines, so that a token reads one stream at an even pace.
struct Grouping {
  size_t groups;
  size_t group_columns;
  Coding coding;  ///< a plain one, or Table4
  Factors factors;
  /// Half of `kBlockColumns` is for runs of an even number of groups of that size, in a coding that
  /// `has_half_blocks`.
  size_t block_columns = kBlockColumns;
  /// Of the largest byte in a table. With fewer than eight, bytes are unsigned on every instruction set.
  size_t table_bits = 8;

  bool operator==(const Grouping&) const = default;

  constexpr size_t padded_group() const { return round_up(group_columns, block_columns); }
  constexpr size_t padded_columns() const { return groups * padded_group(); }
  constexpr size_t blocks() const { return padded_columns() / block_columns; }
  constexpr size_t runs() const { return groups / factors.run_groups; }
  constexpr size_t run_line_bytes() const {
    return kPanelRows * factors.run_groups * padded_group() * code_bits(coding) / 8;
  }
  constexpr size_t run_bytes() const { return factors.bytes() + run_line_bytes(); }
  constexpr size_t panel_bytes() const { return runs() * run_bytes(); }
  /// For a batch, a weight takes up to two bytes, and a factor is a float.
  constexpr size_t unpacked_row_bytes(size_t weight_bytes) const {
    return padded_columns() * weight_bytes + groups * factors.per_group() * sizeof(float);
  }
  /// An outlier takes about half as long as a block, so this bounds what any input can cost.
  constexpr size_t max_outliers() const { return 16 + padded_columns() / kBlockColumns; }
};

/// Panels that are held in a smaller form, and expanded a few runs at a time as they are read.
class HeldCodes {
 public:
  /// So much is expanded at once, into the L1 cache. No run is larger.
  static constexpr size_t kStretchBytes = 9 * 1024;

  virtual ~HeldCodes() = default;
  virtual void expand(size_t panel, size_t first_run, size_t runs, uint8_t* target) const = 0;
};

/// Whole panels of one matrix.
struct GroupedPanels {
  Grouping grouping;
  /// One of the two has all of the matrix's panels.
  const uint8_t* data;
  const HeldCodes* held;
  size_t first_panel;
  const uint8_t* table;  ///< 16 bytes
  const float* bias;     ///< padded like the rows
  size_t rows;
};

template <size_t kColumns>
struct RoundedBlock {
  int8_t codes[kColumns];
  float scale;
  /// Takes the weights' zero out of a dot with the codes, unless their mins do that.
  int32_t offset;
  /// Of the rounded values, from the start of the group to the end of this block.
  float sum;
};

constexpr size_t rounded_block_bytes(size_t columns) {
  return sizeof(RoundedBlock<kBlockColumns>) - kBlockColumns + columns;
}

/// An activation that is kept as it is. Its code is zero.
struct Outlier {
  uint32_t group;
  uint32_t padded_column;
  float value;
};

/// The tokens of a tile lie block by block in turn, so that it reads them as one stream too.
struct RoundedTokens {
  size_t tile_tokens;
  uint8_t* blocks;
  MatrixView<Outlier> outliers;
  uint32_t* outlier_counts;

  template <size_t kColumns>
  RoundedBlock<kColumns>* first_block(size_t token, const Grouping& grouping) const {
    return reinterpret_cast<RoundedBlock<kColumns>*>(blocks) +
           token / tile_tokens * tile_tokens * grouping.blocks() + token % tile_tokens;
  }
  std::span<const Outlier> outliers_of(size_t token) const {
    return outliers.row(token).first(outlier_counts[token]);
  }
};

struct GroupedKernels {
  /// Fills in one token of `rounded`.
  void (*round)(const float* values, const Grouping& grouping, size_t token, const RoundedTokens& rounded);

  /// For one tile of up to `kStreamingTokens` tokens. A token's sums are those of `multiply`, to the bit.
  void (*stream)(const GroupedPanels& weights, const RoundedTokens& x, Floats y);

  /// The tokens in a tile of a batch.
  size_t (*tile_tokens)(const Grouping& grouping);
  /// For a batch. `target` holds each row unpacked to bytes, with the rows rounded up to whole tiles.
  void (*unpack)(const GroupedPanels& weights, uint8_t* target);
  void (*multiply)(const GroupedPanels& weights, const uint8_t* unpacked, const RoundedTokens& x, Floats y);
};

BITFOLD_DECLARE_DOT_KERNEL_TABLE(GroupedKernels, grouped_kernels)

}  // namespace bitfold
