#pragma once

#include <cstddef>
#include <span>

#include "base/buffer.h"

namespace bitfold {

/// A row-major window onto memory that something else owns.
template <class T>
struct MatrixView {
  T* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t stride = columns;

  std::span<T> row(size_t index) const { return {data + index * stride, columns}; }
  MatrixView slice_rows(size_t first, size_t count) const {
    return {data + first * stride, count, columns, stride};
  }
  MatrixView slice_columns(size_t first, size_t count) const { return {data + first, rows, count, stride}; }
  MatrixView block(size_t first_row, size_t first_column, size_t height, size_t width) const {
    return slice_rows(first_row, height).slice_columns(first_column, width);
  }
  operator MatrixView<const T>() const { return {data, rows, columns, stride}; }
};

using Floats = MatrixView<float>;
using ConstFloats = MatrixView<const float>;

/// An owned row-major float32 matrix, zeroed at first.
class Matrix {
 public:
  Matrix() = default;
  Matrix(size_t rows, size_t columns) { reshape(rows, columns); }

  /// Keeps the memory when it is large enough; the contents are then unspecified.
  void reshape(size_t rows, size_t columns) {
    values_.scratch(rows * columns);
    rows_ = rows;
    columns_ = columns;
  }

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  std::span<float> row(size_t index) { return view().row(index); }
  std::span<const float> row(size_t index) const { return view().row(index); }
  std::span<float> values() { return {values_.data(), rows_ * columns_}; }
  std::span<const float> values() const { return {values_.data(), rows_ * columns_}; }

  Floats view() { return {values_.data(), rows_, columns_}; }
  ConstFloats view() const { return {values_.data(), rows_, columns_}; }
  operator Floats() & { return view(); }
  operator ConstFloats() const { return view(); }

 private:
  Buffer<float> values_;
  size_t rows_ = 0;
  size_t columns_ = 0;
};

}  // namespace bitfold
