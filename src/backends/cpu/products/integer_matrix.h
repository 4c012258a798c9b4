#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/runtime.h"
#include "base/function_ref.h"

namespace bitfold {

/// The integers that a matrix's codes stand for: code c is `values[c]`. At most 256, ascending.
using Alphabet = std::vector<int8_t>;

/// Weights of the form `scale[row] * alphabet[code]`, held at 2 to 8 bits in the kernels' layout.
class IntegerMatrix {
 public:
  /// Fills one row with its codes. It is called from several threads at once.
  using RowReader = FunctionRef<void(size_t row, std::span<uint8_t> codes)>;

  /// `scales` has one entry a row. An empty `bias` means none. With `six_of_eight`, the alphabet is all of
  /// int8, and each aligned eight weights have two zeros.
  IntegerMatrix(size_t columns, const Alphabet& alphabet, RowReader read_row, std::vector<float> scales,
                std::vector<float> bias, Runtime& runtime, bool six_of_eight = false);

  /// Int8 weights with at most two non-zeros in each aligned four, held at 5 bits. `read_row` gives their
  /// bytes, and `columns` is a multiple of `kSparseBlockColumns`.
  static IntegerMatrix two_of_four(size_t columns, RowReader read_row, std::vector<float> scales,
                                   std::vector<float> bias, Runtime& runtime);

  /// `read_row` gives bytes of `Coding::Floating`. These weights reach 1920, so the input's rounding must
  /// keep their sums within 32 bits.
  static IntegerMatrix floating(size_t columns, RowReader read_row, std::vector<float> scales,
                                std::vector<float> bias, Runtime& runtime);

  /// For scales that are known only once the rows have been read.
  void set_scales(std::span<const float> scales) { std::ranges::copy(scales, scales_.begin()); }

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }

  /// The fastest dot that cannot overflow with int8 activations of this `InputRounding::largest_pair`.
  Dot fastest_dot(int largest_pair) const;

  /// `first_row` is a multiple of `kPanelRows`.
  IntegerPanels panels(size_t first_row, size_t count) const;
  size_t panel_bytes() const { return kPanelRows * padded_columns() * code_bits(coding_) / 8; }
  size_t padded_columns() const { return round_up(columns_, kColumnAlignment); }

 private:
  IntegerMatrix(size_t columns, Coding coding, std::vector<float> scales, std::vector<float> bias,
                ThreadPool& pool);
  void pack(RowReader read_row, Runtime& runtime);

  size_t rows_;
  size_t columns_;
  Coding coding_;
  int32_t offset_ = 0;
  int32_t largest_paired_byte_ = 0;  ///< 0 where products are not paired
  ByteTable table_{};
  std::vector<float> scales_;
  std::vector<float> bias_;
  Buffer<uint8_t> lines_;
};

}  // namespace bitfold
