// The definition of a CodedMatrix's weights. These may be called from several threads at once.
#pragma once

#include "base/matrix.h"
#include "base/thread_pool.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Enough to repay the look-ups that a call begins with, and few enough to stay in a cache.
constexpr size_t kDecodedRowsPerTask = 64;

/// The rows from `first_row` on, as they meet a token that has been through the input stage.
void decode_terms(const CodedMatrix& matrix, size_t first_row, Floats rows);

/// The same rows as a dense model would hold them, with the transform and the offsets folded in.
void decode_rows(const CodedMatrix& matrix, size_t first_row, Floats rows);
Matrix decode_all(const CodedMatrix& matrix, ThreadPool& pool);

}  // namespace bitfold
