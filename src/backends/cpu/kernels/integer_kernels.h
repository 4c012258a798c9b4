// The integer product that the formats share. Weights and activations have one scale a row and one a token,
// so a whole dot product is summed in integers and scaled once.
//
// A panel is a run of 64-byte lines. Bytes 4r to 4r + 3 of a line belong to row r, and hold four neighbouring
// columns. Narrower codes stack such groups in bit planes: plane p of a line holds the p-th group of four.
// Codes of 3, 5 and 6 bits are split: for 32 columns come the lines of their low 2 or 4 bits, and then those
// of the rest.
//
// A code stands for a byte, which is the weight plus the matrix's `offset`. The byte is unsigned, except
// where the instruction set multiplies `ByteProducts::SignedWeights`.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "backends/cpu/kernels/panel.h"
#include "base/matrix.h"
#include "simd/byte_products.h"
#include "simd/dispatch.h"

namespace bitfold {

constexpr size_t kGroupColumns = 4;
constexpr size_t kLineBytes = kPanelRows * kGroupColumns;
/// Rows are padded with zero activations to a multiple of this, which fills whole lines and vectors.
constexpr size_t kColumnAlignment = 32;

/// By their bits. A plain code is the byte itself, and the others are indices into `table`.
enum class Coding {
  Plain2,
  Plain3,
  Plain4,
  Plain5,
  Plain6,
  Plain8,
  Table2,
  Table3,
  Table4,
  Table5,
  Table6,
  Floating,    ///< 8 bits: a signed 5-bit integer above a 3-bit shift to the left, for `Dot::Words` only
  TwoOfFour,   ///< 5 bits: two signed bytes for each group, and which of its columns they are in
  SixOfEight,  ///< 7 bits: six bytes for each two groups, and which columns they are in
};

using ByteTable = std::array<uint8_t, 64>;

/// `Coding::TwoOfFour` keeps this many columns in five lines. In a row's part of a line, the low 16 bits are
/// for each group's first weight and the high 16 for its second. The first line holds their columns, at two
/// bits a group, and each of the others the weights of two groups.
///
/// `Coding::SixOfEight` keeps them in seven. In the first, bit g of a row's jth byte says whether column j of
/// group g has a weight. Each of the next four starts with the weights of an even group. The last two have 16
/// bits for each odd group, whose weights go downwards from there and on into the top of the even group's
/// word. Every entry of `table` is the byte of a weight of zero.
constexpr size_t kSparseBlockColumns = 32;

constexpr size_t code_bits(Coding coding) {
  return std::array<size_t, 14>{2, 3, 4, 5, 6, 8, 2, 3, 4, 5, 6, 8, 5, 7}[static_cast<size_t>(coding)];
}

constexpr bool has_table(Coding coding) { return coding >= Coding::Table2 && coding <= Coding::Table6; }

/// The narrowest that holds `bits`. Beyond 6, both give `Plain8`.
constexpr Coding plain_coding(size_t bits) { return static_cast<Coding>(std::clamp<size_t>(bits, 2, 7) - 2); }
constexpr Coding table_coding(size_t bits) {
  return bits > 6 ? Coding::Plain8
                  : static_cast<Coding>(static_cast<size_t>(Coding::Table2) + std::max<size_t>(bits, 2) - 2);
}

/// How activations meet the weights, from the most general to the fastest. All three give the same sums.
enum class Dot {
  Words,       ///< 16-bit activations
  Bytes,       ///< 8-bit activations, where two products always fit 16 bits or are not `Paired`
  SmallBytes,  ///< 8-bit activations, where `kSmallProducts` products always fit 16 bits
};

constexpr size_t kSmallProducts = 64;

constexpr size_t activation_bytes(Dot dot) { return dot == Dot::Words ? 2 : 1; }

/// Whole panels of one matrix. `scales` and `bias` are padded like the rows.
struct IntegerPanels {
  const uint8_t* lines;
  const float* scales;
  const float* bias;
  size_t rows;
  size_t padded_columns;
  Coding coding;
  const uint8_t* table;  ///< a ByteTable
  int32_t offset;
};

/// Rounded activations, as `IntegerKernels::arrange` leaves them.
struct IntegerTokens {
  Dot dot;
  MatrixView<const uint8_t> operands;
  const float* scales;
  const int32_t* sums;
};

struct IntegerKernels {
  ByteProducts byte_products;
  /// A batch is multiplied by this many rows at once, a multiple of `kPanelRows`.
  size_t tile_rows;

  /// Puts one token's padded codes into the width and order that `dot` reads, and returns their sum.
  int32_t (*arrange)(std::span<const int16_t> codes, Dot dot, uint8_t* operands);

  /// For a batch. `target` holds `activation_bytes` for each padded weight, with the rows rounded up to whole
  /// tiles.
  void (*unpack)(const IntegerPanels& weights, Dot dot, uint8_t* target);
  /// Up to `kStreamingTokens` tokens need nothing `unpacked`, and pass null.
  void (*multiply)(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x, Floats y);

  /// Fills one panel from `kPanelRows` padded rows of codes, one code a byte. Not for the sparse codings.
  void (*pack_panel)(MatrixView<const uint8_t> codes, Coding coding, uint8_t* lines);
};

BITFOLD_DECLARE_DOT_KERNEL_TABLE(IntegerKernels, integer_kernels)

}  // namespace bitfold
