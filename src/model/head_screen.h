#pragma once

#include <span>
#include <vector>

#include "checkpoint/tensor.h"
#include "kernels/linear.h"
#include "kernels/runtime.h"

namespace bitfold {

/// The indices of the `count` largest values, in no order.
std::vector<size_t> indices_of_largest(std::span<const float> values, size_t count, Isa isa);

/// The first `logits.columns` logits of a dense head. Unlike a Linear's, each row's sums are taken in the
/// same order however many rows there are, so what a seed samples does not depend on the rest of the batch.
void dense_logits(const Tensor& head, ConstFloats hidden, Floats logits, Runtime& runtime);

/// Finds the largest logits of a dense head while reading a quarter of its bytes.
///
/// In a small model the head is up to half of what a token reads. A 4-bit copy ranks all tokens roughly, and
/// only a generous shortlist is then scored from the stored rows.
class HeadScreen {
 public:
  /// Whether screening for the `best` tokens of this many is safe and worth while.
  static bool suits(size_t vocabulary_size, size_t best);

  HeadScreen(Tensor head, Runtime& runtime);

  /// Gives each row's shortlist its true logits, and every other token minus infinity. Only the first
  /// `logits.columns` tokens compete.
  void best_logits(ConstFloats hidden, size_t best, Floats logits);

 private:
  Tensor head_;
  Runtime& runtime_;
  std::vector<float> column_deviations_;
  LinearPtr rough_head_;
  Matrix scaled_hidden_;
  Matrix rough_logits_;
};

}  // namespace bitfold
