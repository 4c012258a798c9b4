#include "backends/cpu/linear_algebra.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"

namespace bitfold {
namespace {

// A task's packed share of B (depth by columns) takes 128 kB, and is reused by all of its rows.
constexpr size_t kTaskRows = 192;
constexpr size_t kTaskColumns = 64;
constexpr size_t kTaskDepth = 512;

enum class Part { Whole, Upper };

void add_product_to(Part part, ConstFloats a, ConstFloats b, float factor, Floats c, Runtime& runtime) {
  const size_t strips = ceil_div(c.columns, kTaskColumns);
  runtime.pool.for_each(ceil_div(c.rows, kTaskRows) * strips, [&](size_t task) {
    const size_t row = task / strips * kTaskRows;
    const size_t column = task % strips * kTaskColumns;
    const size_t columns = std::min(kTaskColumns, c.columns - column);
    const size_t end_row =
        std::min({row + kTaskRows, c.rows, part == Part::Upper ? column + columns : c.rows});
    if (end_row <= row) return;
    thread_local Buffer<float> panels(kTaskDepth * kTaskColumns);
    for (size_t k = 0; k < b.rows; k += kTaskDepth) {
      const size_t depth = std::min(kTaskDepth, b.rows - k);
      float_kernels(runtime.isa)
          .add_product(a.block(row, k, end_row - row, depth), b.block(k, column, depth, columns), factor,
                       c.block(row, column, end_row - row, columns), panels.data());
    }
  });
}

/// inverse(L), where L Lᵀ is the small matrix whose upper triangle is given: elimination on [square | I].
std::optional<Matrix> invert_small_factor(ConstFloats square) {
  const size_t n = square.rows;
  std::vector<double> storage(2 * n * n);
  const MatrixView<double> work{storage.data(), n, 2 * n};
  for (size_t i = 0; i < n; ++i) {
    std::ranges::copy(square.row(i), work.row(i).begin());
    work.row(i)[n + i] = 1;
  }
  Matrix inverse(n, n);
  for (size_t i = 0; i < n; ++i) {
    const std::span<double> pivot_row = work.row(i);
    const double pivot = std::sqrt(pivot_row[i]);
    if (!std::isnormal(pivot)) return std::nullopt;
    for (double& value : pivot_row) value /= pivot;
    for (size_t below = i + 1; below < n; ++below) {
#pragma omp simd
      for (size_t j = below; j <= n + i; ++j) work.row(below)[j] -= pivot_row[below] * pivot_row[j];
    }
    for (size_t j = 0; j <= i; ++j) inverse.row(i)[j] = static_cast<float>(pivot_row[n + j]);
  }
  return inverse;
}

Matrix product(ConstFloats a, ConstFloats b, Runtime& runtime) {
  Matrix c(a.rows, b.columns);
  add_product(a, b, 1, c, runtime);
  return c;
}

}  // namespace

Matrix transposed(ConstFloats matrix) {
  Matrix result(matrix.columns, matrix.rows);
  for (size_t first = 0; first < matrix.rows;
       first += kPanelRows) {  // one cache line of the result at a time
    const size_t end = std::min(first + kPanelRows, matrix.rows);
    for (size_t column = 0; column < matrix.columns; ++column) {
      for (size_t row = first; row < end; ++row) result.row(column)[row] = matrix.row(row)[column];
    }
  }
  return result;
}

void add_rows(ConstFloats values, float factor, Floats sums) {
  for (size_t row = 0; row < values.rows; ++row) {
    const float* source = values.row(row).data();
    float* target = sums.row(row).data();
#pragma omp simd
    for (size_t i = 0; i < values.columns; ++i) target[i] += factor * source[i];
  }
}

void add_product(ConstFloats a, ConstFloats b, float factor, Floats c, Runtime& runtime) {
  add_product_to(Part::Whole, a, b, factor, c, runtime);
}

void add_gram(ConstFloats x, float factor, Floats gram, Runtime& runtime) {
  add_product_to(Part::Upper, transposed(x), x, factor, gram, runtime);
}

void mirror_upper(Floats square) {
  for (size_t first = 0; first < square.rows; first += kPanelRows) {
    for (size_t row = first; row < square.rows; ++row) {
      for (size_t column = first; column < std::min(first + kPanelRows, row); ++column) {
        square.row(row)[column] = square.row(column)[row];
      }
    }
  }
}

// With rows and columns reversed, the matrix is L Lᵀ, and U is inverse(L) reversed again. Eliminating the
// matrix down to Lᵀ, a block of rows at a time, turns an identity beside it into inverse(L).
std::optional<Matrix> inverse_cholesky(Matrix symmetric, Runtime& runtime) {
  constexpr size_t kBlock = 128;
  const size_t n = symmetric.rows();
  std::ranges::reverse(symmetric.values());
  Matrix inverse(n, n);
  for (size_t i = 0; i < n; ++i) inverse.row(i)[i] = 1;

  for (size_t first = 0; first < n; first += kBlock) {
    const size_t size = std::min(kBlock, n - first);
    const size_t end = first + size;
    const std::optional<Matrix> scale = invert_small_factor(symmetric.view().block(first, first, size, size));
    if (!scale) return std::nullopt;
    const Matrix finished = product(*scale, inverse.view().block(first, 0, size, end), runtime);
    for (size_t i = 0; i < size; ++i) std::ranges::copy(finished.row(i), inverse.row(first + i).begin());
    if (end == n) break;

    const Matrix factor_rows = product(*scale, symmetric.view().block(first, end, size, n - end), runtime);
    add_gram(factor_rows, -1, symmetric.view().block(end, end, n - end, n - end), runtime);
    add_product(transposed(factor_rows), finished, -1, inverse.view().block(end, 0, n - end, end), runtime);
  }
  std::ranges::reverse(inverse.values());
  return inverse;
}

}  // namespace bitfold
