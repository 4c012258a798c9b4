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
  /// `matrix` is one BlockTerm that it `takes`. Scales stay packed, and codes that can be expanded stay where
  /// they are.
  GroupedMatrix(const CodedMatrix& matrix, Runtime& runtime);

  size_t rows() const { return rows_; }
  const Grouping& grouping() const { return grouping_; }

  /// `first_row` is a multiple of `kPanelRows`. The panels last until this thread's next call.
  GroupedPanels panels(size_t first_row, size_t count) const;

 private:
  size_t factor_bytes() const { return factors_.bytes(grouping_.groups); }
  size_t panel_bytes() const { return factor_bytes() + grouping_.line_bytes(); }

  void pack_blocks(const BlockTerm& term, bool flips_top_bits, size_t first_row, size_t count, Isa isa);
  const uint8_t* expand(size_t first_row, size_t count) const;

  size_t rows_;
  Grouping grouping_;
  Factors factors_;
  std::array<uint8_t, 16> table_{};
  std::vector<float> bias_;
  Buffer<uint8_t> panels_;
  /// If set, there are no panels.
  std::function<void(size_t row, const WordRow& target)> expand_row_;
  std::shared_ptr<const void> owner_;
};

}  // namespace bitfold
