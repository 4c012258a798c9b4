// How far one matrix is from another, however each is stored.
#pragma once

#include <functional>
#include <optional>

#include "containers/modules.h"
#include "weights/decode.h"

namespace bitfold {

/// A matrix that is read a few rows at a time. It borrows what it is made from.
struct Rows {
  explicit Rows(CodedMatrix matrix);
  explicit Rows(const Module& module);
  /// The tensor's elements in order, as a matrix of any shape.
  Rows(Tensor tensor, const Shape& matrix);
  explicit Rows(const Tensor& tensor) : Rows(tensor, {tensor.rows(), tensor.columns()}) {}

  Shape shape;
  std::function<void(size_t first, Floats rows)> read;
};

struct WeightDistance {
  /// ‖actual − expected‖ / ‖expected‖.
  double relative_error;
  /// Every value is the expected one, or that rounded to 16 bits.
  bool is_copy;
  /// The first of some rows that have nothing of the expected ones in them, although those are far from
  /// small. They may be too few to show in the error.
  std::optional<size_t> lost_row;
};

bool is_rounding_of(float actual, float expected);

/// The shapes must be equal.
WeightDistance distance_between(const Rows& actual, const Rows& expected, ThreadPool& pool);

}  // namespace bitfold
