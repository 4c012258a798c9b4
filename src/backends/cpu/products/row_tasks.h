// How the integer products share out their work.
#pragma once

#include <vector>

#include "backends/cpu/kernels/panel.h"
#include "base/matrix.h"
#include "base/thread_pool.h"

namespace bitfold {

/// An odd number of cache lines between rounded tokens keeps a tile's tokens out of each other's cache sets.
constexpr size_t token_stride(size_t token_bytes) {
  return (ceil_div(token_bytes, kCacheLine) | 1) * kCacheLine;
}

template <class Weights>
size_t total_rows(const std::vector<Weights>& matrices) {
  size_t rows = 0;
  for (const Weights& matrix : matrices) rows += matrix.rows();
  return rows;
}

/// Calls `task(matrix, first_row, outputs)` in parallel, for runs of up to `task_rows` rows of one matrix.
/// The matrices' outputs lie side by side in `y`.
template <class Weights, class Task>
void for_each_row_run(const std::vector<Weights>& matrices, size_t task_rows, Floats y, ThreadPool& pool,
                      const Task& task) {
  size_t runs = 0;
  for (const Weights& matrix : matrices) runs += ceil_div(matrix.rows(), task_rows);
  pool.for_each(runs, [&](size_t run) {
    const Weights* matrix = matrices.data();
    size_t first_output = 0;
    for (; run * task_rows >= matrix->rows(); ++matrix) {
      run -= ceil_div(matrix->rows(), task_rows);
      first_output += matrix->rows();
    }
    const size_t first_row = run * task_rows;
    task(*matrix, first_row,
         y.slice_columns(first_output + first_row, std::min(task_rows, matrix->rows() - first_row)));
  });
}

}  // namespace bitfold
