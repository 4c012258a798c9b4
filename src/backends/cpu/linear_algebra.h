// Float32 matrix algebra for calibration and error feedback. It runs on the inference kernels' tile and on
// our own pool, so results are the same for any number of threads. If the runtime has a GPU, that takes the
// products that repay their journey.
#pragma once

#include <optional>

#include "backends/runtime.h"
#include "base/matrix.h"

namespace bitfold {

/// For light work on each row of a matrix.
template <class Work>
void for_each_row(size_t rows, ThreadPool& pool, const Work& work) {
  constexpr size_t kRowsPerTask = 64;
  pool.for_each_run(rows, kRowsPerTask, [&](size_t first, size_t count) {
    for (size_t row = first; row < first + count; ++row) work(row);
  });
}

Matrix transposed(ConstFloats matrix);
Matrix transposed(ConstFloats matrix, ThreadPool& pool);

/// sums += factor * values.
void add_rows(ConstFloats values, float factor, Floats sums);
void add_rows(ConstFloats values, float factor, Floats sums, ThreadPool& pool);

/// c += factor * a b.
void add_product(ConstFloats a, ConstFloats b, float factor, Floats c, Runtime& runtime);

/// gram += factor * xᵀ x, on and above the diagonal. What lies below is left unspecified.
void add_gram(ConstFloats x, float factor, Floats gram, Runtime& runtime);

/// Copies the upper triangle onto the lower.
void mirror_upper(Floats square);
void mirror_upper(Floats square, ThreadPool& pool);

/// The upper-triangular U with UᵀU = inverse(symmetric). Nothing unless the matrix is positive definite.
std::optional<Matrix> inverse_cholesky(Matrix symmetric, Runtime& runtime);

}  // namespace bitfold
