// The tensors that stand in the place of a weight with N outputs and K inputs.
//
//   8 bits       M.weight._data        [N, K]   M.weight._scale          [N, 1]
//   4 or 2 bits  M.weight._data._data  [H, G]   M.weight._scale, _shift  [N * K / G, 1]
//
// Under 8 bits, the weight is read as rows of one group each. Those rows are cut into 2 or 4 runs of H, which
// become the bit planes of one array of bytes: a byte does not hold neighbours.
#pragma once

#include "base/arithmetic.h"
#include "containers/tensor.h"
#include "formats/quanto/map.h"

namespace bitfold::quanto {

constexpr const char* kCodesSuffix = ".weight._data";
constexpr const char* kPackedCodesSuffix = ".weight._data._data";
constexpr const char* kScalesSuffix = ".weight._scale";
constexpr const char* kShiftsSuffix = ".weight._shift";
/// In place of the shifts, up to release 0.2.2.
constexpr const char* kZeroPointsSuffix = ".weight._zeropoint";
constexpr const char* kInputScaleSuffix = ".input_scale";
constexpr const char* kOutputScaleSuffix = ".output_scale";

/// Upstream's loader derives it from the number of inputs, so it cannot be chosen.
size_t group_size(size_t columns);

struct Layout {
  /// `dense_shape` has two or more axes, none of them empty.
  Layout(const QType& weights, Shape dense_shape);

  const QType& type;
  Shape shape;
  size_t rows;
  size_t columns;
  size_t group_columns;  ///< the whole row at 8 bits

  size_t groups_per_row() const { return columns / group_columns; }
  size_t groups() const { return rows * groups_per_row(); }
  size_t packed_rows() const { return ceil_div(groups(), 8 / type.bits); }

  /// A weight that is a single affine group gets a scale and a shift for each index of its last axis instead.
  bool scales_last_axis() const { return type.is_affine() && groups() == 1; }

  /// Upstream converts some modules to the layout of torch's int4 kernel, and back again to save them.
  bool visits_int4_kernel(DType dtype) const {
    return type.bits == 4 && dtype == DType::BF16 && shape.size() == 2 && groups_per_row() > 1 &&
           group_columns == 128;
  }

  const char* codes_suffix() const { return type.is_affine() ? kPackedCodesSuffix : kCodesSuffix; }
  Shape codes_shape() const;
  /// Of the shifts too.
  Shape scales_shape() const;

  /// What upstream stores for a module of a model whose type is `dtype`.
  std::vector<TensorSpec> tensors(const std::string& module, DType dtype) const;
};

}  // namespace bitfold::quanto
