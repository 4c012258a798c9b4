// One row of codes in each of its three forms. At 2:8:
//
//   dense       1 2 3 0 4 5 0 6
//   slid        1 2 0 0 | 3 0 4 0 | 0 5 0 6
//   compressed  1 2     | 3 4     | 5 6       with lanes (0, 1), (0, 2) and (1, 3)
//
// A byte of lanes holds the first value's in bits 0 and 1, and the second's in bits 2 and 3.
#pragma once

#include "weights/coded_matrix.h"
#include "weights/codes.h"
#include "weights/sparsity.h"

namespace bitfold {

/// How many groups of a dense row, padded with zeros, hold two zeros or more.
size_t count_sparse_groups(Sparsity pattern, DType dtype, ConstBytes dense);

/// False if a weight found no place, which cannot happen to a row that has the pattern.
[[nodiscard]] bool slide_row(Sparsity pattern, DType dtype, ConstBytes dense, Bytes slid);
/// False if `slid` is not a slide of this pattern and width: it has a column twice, or one past the end.
[[nodiscard]] bool unslide_row(Sparsity pattern, DType dtype, ConstBytes slid, Bytes dense);

/// One row of a term with a `sparse_group`, as int8. What `slid` has beyond the slid row is zeroed.
void read_slid_row(const TableTerm& term, size_t columns, size_t row, Bytes slid);

/// `slid` has at most two weights in each four.
void compress_row(DType dtype, ConstBytes slid, Bytes values, Bytes lanes);
/// False if two weights claim one lane.
[[nodiscard]] bool expand_row(DType dtype, ConstBytes values, ConstBytes lanes, Bytes slid);

/// Repeats a token's activations to match the windows, so that slid times lifted equals dense times `token`.
template <class T>
void lift(Sparsity pattern, std::span<const T> token, std::span<T> lifted) {
  size_t next = 0;
  for (size_t group = 0; group < token.size(); group += pattern.group_size) {
    for (size_t window = 0; window < pattern.windows(); ++window) {
      const size_t first = group + kZeros * window;
      for (size_t column = first; column < first + kWindowSize; ++column) {
        lifted[next++] = column < token.size() ? token[column] : T{};
      }
    }
  }
  for (; next < lifted.size(); ++next) lifted[next] = T{};
}

/// What a sparse tensor core computes: a compressed row of int8 weights times a lifted token.
int32_t two_of_four_dot(std::span<const int8_t> values, ConstBytes lanes, std::span<const int8_t> lifted);

}  // namespace bitfold
