#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/grouped_kernels.h"
#include "backends/runtime.h"
#include "base/function_ref.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Weights with a scale and a shift for each group of a row's columns, in the kernels' panels. An empty
/// `bias` means none.
class GroupedMatrix {
 public:
  /// A code stands for `scale * code - shift`.
  struct Row {
    std::span<uint8_t> codes;
    std::span<float> scales;
    std::span<float> shifts;
  };
  /// Fills one row. It is called from several threads at once.
  using RowReader = FunctionRef<void(size_t row, const Row& target)>;

  struct Layout {
    size_t rows;
    size_t columns;
    size_t group_columns;  ///< divides `columns`
    size_t bits;
    /// A dense float type that holds every scale and shift exactly. They are read for every token.
    DType factor_type = DType::F32;
  };

  static bool takes(const BlockLayout& layout);

  GroupedMatrix(const Layout& layout, RowReader read_row, std::vector<float> bias, Runtime& runtime);
  /// `matrix` is one BlockTerm that it `takes`. It is held at about the size that it is stored at.
  GroupedMatrix(const CodedMatrix& matrix, Runtime& runtime);
  GroupedMatrix(size_t rows, const Grouping& grouping, std::unique_ptr<const HeldCodes> held);

  size_t rows() const { return rows_; }
  const Grouping& grouping() const { return grouping_; }

  /// `first_row` is a multiple of `kPanelRows`.
  GroupedPanels panels(size_t first_row, size_t count) const;

 private:
  /// `floats` and `multipliers` have those of each run in turn.
  void pack_panel(MatrixView<const uint8_t> codes, const Matrix& floats, const uint8_t* multipliers,
                  size_t first_row, Isa isa);
  void pack_blocks(const BlockTerm& term, bool flips_top_bits, size_t first_row, size_t count, Isa isa);

  size_t rows_;
  Grouping grouping_;
  std::array<uint8_t, 16> table_{};
  std::vector<float> bias_;
  /// One of the two has the weights.
  std::unique_ptr<const HeldCodes> held_;
  Buffer<uint8_t> panels_;
};

}  // namespace bitfold
