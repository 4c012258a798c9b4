// Float8 weights go through the integer product, at a byte each.
//
// A row is scaled by a power of two that puts its largest weight between 1024 and 2048. Weights of 8 or more
// are then whole numbers, and the few below are rounded to one.
#pragma once

#include <vector>

#include "backends/cpu/products/integer_matrix.h"
#include "backends/linear.h"
#include "base/dtype.h"

namespace bitfold {

/// Weights of the form `scale[row] * code`, where the codes are finite float8 values.
struct Float8Matrix {
  /// An empty `bias` means none.
  Float8Matrix(size_t columns, DType dtype, IntegerMatrix::RowReader read_row, std::vector<float> scales,
               std::vector<float> bias, Runtime& runtime);

  /// Of each row of `integers`, before its scale.
  std::vector<float> lengths;
  IntegerMatrix integers;
};

/// For float activations. The matrices may differ in type.
LinearPtr float8_linear(std::vector<Float8Matrix> matrices, Runtime& runtime);

}  // namespace bitfold
