#pragma once

#include <span>
#include <vector>

#include "backends/cpu/kernels/grouped_kernels.h"
#include "backends/linear.h"
#include "backends/runtime.h"
#include "base/function_ref.h"

namespace bitfold {

/// Weights of the form `scale * code - shift`, with a scale and a shift for each group of a row's columns.
class GroupedMatrix {
 public:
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
    size_t bits;           ///< 2 to 6, or, if `takes_bytes`, 8
    /// A dense float type that holds every scale and shift exactly. They are read for every token.
    DType factor_type = DType::F32;
  };

  static bool takes_bytes(Isa isa) { return integer_kernels(isa).byte_products != ByteProducts::Paired; }

  /// An empty `bias` means none.
  GroupedMatrix(const Layout& layout, RowReader read_row, std::vector<float> bias, Runtime& runtime);

  size_t rows() const { return rows_; }
  const Grouping& grouping() const { return grouping_; }

  /// `first_row` is a multiple of `kPanelRows`.
  GroupedPanels panels(size_t first_row, size_t count) const;

 private:
  size_t factor_bytes() const { return grouping_.panel_factors() * dtype_size(factor_type_); }
  size_t panel_bytes() const { return factor_bytes() + grouping_.line_bytes(); }

  size_t rows_;
  Grouping grouping_;
  DType factor_type_;
  std::vector<float> bias_;
  Buffer<uint8_t> panels_;
};

/// For float activations. Neighbouring matrices of one grouping share the rounding of each token.
LinearPtr grouped_linear(std::vector<GroupedMatrix> matrices, Runtime& runtime);

/// What the product multiplies in place of `token`, with one group a row.
std::vector<float> as_rounded(std::span<const float> token, Isa isa);

}  // namespace bitfold
