// Products of 16-bit integers, which x86 processors do twice as fast as those of floats. They serve
// calibration and large codebooks: a value is off by about 1e-4 of its neighbours' size, which is far less
// than any format's error.
#pragma once

#include <span>

#include "backends/cpu/kernels/word_kernels.h"
#include "backends/linear.h"
#include "backends/runtime.h"
#include "base/function_ref.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Vectors of one length.
class WordMatrix {
 public:
  /// `rows` gives a run of the vectors, and is called by many threads.
  WordMatrix(size_t count, size_t depth, FunctionRef<ConstFloats(size_t first, size_t count)> rows,
             Runtime& runtime);
  static WordMatrix of_rows(ConstFloats matrix, Runtime& runtime);
  static WordMatrix of_columns(ConstFloats matrix, Runtime& runtime);
  /// Gives at most a WordPanel's worth of a matrix, and is called by many threads.
  using BlockReader = FunctionRef<ConstFloats(size_t row, size_t column, size_t rows, size_t columns)>;
  static WordMatrix of_columns(size_t depth, size_t count, BlockReader block, Runtime& runtime);

  size_t size() const { return count_; }

  /// Row i and column j of `y` get the addend's, plus the dot product of the ith vector and the other's jth.
  /// An addend with a stride of 0 is a bias.
  void multiply(const WordMatrix& other, ConstFloats addend, Floats y) const {
    multiply(other, addend, y, false);
  }
  /// Adds its product with itself, on and above the diagonal. What lies below is spoilt.
  void add_gram(Floats sums) const { multiply(*this, sums, sums, true); }

 private:
  WordMatrix(size_t count, size_t depth, Runtime& runtime);

  size_t index_of(size_t vector, size_t position) const;
  void multiply(const WordMatrix& other, ConstFloats addend, Floats y, bool only_upper) const;

  size_t count_;
  size_t depth_;
  Runtime& runtime_;
  Buffer<WordPanel> panels_;
};

/// For matrices that do nothing to their inputs or their outputs.
LinearPtr word_linear(std::span<const CodedMatrix> matrices, Runtime& runtime);

}  // namespace bitfold
