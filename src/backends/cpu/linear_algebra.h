// Float32 matrix algebra for calibration and error feedback. It runs on the inference kernels' tile and on
// our own pool, so results are the same for any number of threads.
#pragma once

#include <optional>

#include "backends/runtime.h"
#include "base/matrix.h"

namespace bitfold {

Matrix transposed(ConstFloats matrix);

/// sums += factor * values.
void add_rows(ConstFloats values, float factor, Floats sums);

/// c += factor * a b.
void add_product(ConstFloats a, ConstFloats b, float factor, Floats c, Runtime& runtime);

/// gram += factor * xᵀ x, on and above the diagonal. What lies below is left unspecified.
void add_gram(ConstFloats x, float factor, Floats gram, Runtime& runtime);

/// Copies the upper triangle onto the lower.
void mirror_upper(Floats square);

/// The upper-triangular U with UᵀU = inverse(symmetric). Nothing unless the matrix is positive definite.
std::optional<Matrix> inverse_cholesky(Matrix symmetric, Runtime& runtime);

}  // namespace bitfold
