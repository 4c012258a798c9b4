#include "backends/cpu/linear_algebra.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "backends/cpu/kernels/float_kernels.h"
#include "backends/cpu/kernels/panel.h"
#include "backends/cuda/host/device_backend.h"

namespace bitfold {
namespace {

// A task's packed share of B (depth by columns) takes 128 kB, and is reused by all of its rows.
constexpr size_t kTaskRows = 192;
constexpr size_t kTaskColumns = 64;
constexpr size_t kTaskDepth = 512;

/// Of a transposition: a cache line of the result at a time.
constexpr size_t kTransposedRows = kPanelRows;
constexpr size_t kTransposedColumns = 256;

using Part = device::Accumulation::Part;

bool repays_journey(ConstFloats a, ConstFloats b) {
  constexpr size_t kShortestSide = 256;
  constexpr size_t kFewestProducts = size_t{1} << 29;
  return std::min({a.rows, b.rows, b.columns}) >= kShortestSide &&
         a.rows * b.rows * b.columns >= kFewestProducts;
}

void add_product_to(Part part, ConstFloats a, ConstFloats b, float factor, Floats c, Runtime& runtime) {
  if (runtime.backend && repays_journey(a, b)) return runtime.backend->accumulate({part, a, b, factor, c});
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

void transpose(ConstFloats from, Floats to) {
  for (size_t first = 0; first < from.rows; first += kTransposedRows) {
    const size_t end = std::min(first + kTransposedRows, from.rows);
    for (size_t column = 0; column < from.columns; ++column) {
      for (size_t row = first; row < end; ++row) to.row(column)[row] = from.row(row)[column];
    }
  }
}

void mirror_into_rows(Floats square, size_t first, size_t count) {
  transpose(square.block(0, first, first, count), square.block(first, 0, count, first));
  for (size_t row = first; row < first + count; ++row) {
    for (size_t column = first; column < row; ++column) square.row(row)[column] = square.row(column)[row];
  }
}

void reverse(Matrix& matrix, ThreadPool& pool) {
  const std::span<float> values = matrix.values();
  pool.for_each_run(values.size() / 2, size_t{1} << 18, [&](size_t first, size_t count) {
    for (size_t i = first; i < first + count; ++i) std::swap(values[i], values[values.size() - 1 - i]);
  });
}

constexpr size_t kSmallBlock = 128;
/// Each step brings the rest of the matrix back from a GPU, so there it takes few.
constexpr size_t kDeviceBlock = 1024;

/// As `invert_small_factor`, but it spoils `symmetric`. Eliminating that down to Lᵀ, a `block` of rows at a
/// time, turns an identity beside it into inverse(L).
std::optional<Matrix> invert_factor(Floats symmetric, size_t block, Runtime& runtime) {
  const size_t n = symmetric.rows;
  Matrix inverse(n, n);
  for_each_row(n, runtime.pool, [&](size_t i) { inverse.row(i)[i] = 1; });
  for (size_t first = 0; first < n; first += block) {
    const size_t size = std::min(block, n - first);
    const size_t end = first + size;
    const Floats corner = symmetric.block(first, first, size, size);
    const std::optional<Matrix> scale =
        size > kSmallBlock ? invert_factor(corner, kSmallBlock, runtime) : invert_small_factor(corner);
    if (!scale) return std::nullopt;
    const Matrix finished = product(*scale, inverse.view().block(first, 0, size, end), runtime);
    for (size_t i = 0; i < size; ++i) std::ranges::copy(finished.row(i), inverse.row(first + i).begin());
    if (end == n) break;

    const Matrix factor_rows = product(*scale, symmetric.block(first, end, size, n - end), runtime);
    const Matrix factor_columns = transposed(factor_rows, runtime.pool);
    add_product_to(Part::Upper, factor_columns, factor_rows, -1, symmetric.block(end, end, n - end, n - end),
                   runtime);
    add_product(factor_columns, finished, -1, inverse.view().block(end, 0, n - end, end), runtime);
  }
  return inverse;
}

}  // namespace

Matrix transposed(ConstFloats matrix) {
  Matrix result(matrix.columns, matrix.rows);
  transpose(matrix, result);
  return result;
}

Matrix transposed(ConstFloats matrix, ThreadPool& pool) {
  Matrix result(matrix.columns, matrix.rows);
  pool.for_each_run(matrix.columns, kTransposedColumns, [&](size_t first, size_t count) {
    transpose(matrix.slice_columns(first, count), result.view().slice_rows(first, count));
  });
  return result;
}

void add_rows(ConstFloats values, float factor, Floats sums, ThreadPool& pool) {
  for_each_row(values.rows, pool,
               [&](size_t row) { add_rows(values.slice_rows(row, 1), factor, sums.slice_rows(row, 1)); });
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
  add_product_to(Part::Upper, transposed(x, runtime.pool), x, factor, gram, runtime);
}

void mirror_upper(Floats square) {
  for (size_t first = 0; first < square.rows; first += kTransposedColumns)
    mirror_into_rows(square, first, std::min(kTransposedColumns, square.rows - first));
}

void mirror_upper(Floats square, ThreadPool& pool) {
  pool.for_each_run(square.rows, kTransposedColumns,
                    [&](size_t first, size_t count) { mirror_into_rows(square, first, count); });
}

// With rows and columns reversed, the matrix is L Lᵀ, and U is inverse(L) reversed again.
std::optional<Matrix> inverse_cholesky(Matrix symmetric, Runtime& runtime) {
  reverse(symmetric, runtime.pool);
  std::optional<Matrix> inverse =
      invert_factor(symmetric, runtime.backend ? kDeviceBlock : kSmallBlock, runtime);
  if (inverse) reverse(*inverse, runtime.pool);
  return inverse;
}

}  // namespace bitfold
