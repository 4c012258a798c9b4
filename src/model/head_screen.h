#pragma once

#include <span>
#include <vector>

#include "backends/runtime.h"
#include "containers/tensor.h"
#include "model/rough_head.h"

namespace bitfold {

/// The indices of the `count` largest values, in no order.
std::vector<size_t> indices_of_largest(std::span<const float> values, size_t count, Isa isa);

/// The first `logits.columns` logits of a dense head. Unlike a Linear's, each row's sums are taken in the
/// same order however many rows there are, so what a seed samples does not depend on the rest of the batch.
void dense_logits(const Tensor& head, ConstFloats hidden, Floats logits, Runtime& runtime);

/// Finds the largest logits of a dense head while reading three eighths of its bytes.
///
/// In a small model the head is up to half of what a token reads. A 6-bit copy gives each token a ceiling
/// that its logit cannot pass, and only those whose ceilings reach the best logits are scored from the stored
/// rows. So a head that the copy cannot resolve costs time, and never a token.
class HeadScreen {
 public:
  /// Whether screening for the `best` tokens of this many is worth while.
  static bool suits(size_t vocabulary_size, size_t best);

  HeadScreen(Tensor head, Runtime& runtime);

  /// Gives each row's `best` tokens, any that tie with them and some others their `dense_logits`, and the
  /// rest minus infinity. Only the first `logits.columns` tokens compete.
  void best_logits(ConstFloats hidden, size_t best, Floats logits);

 private:
  Tensor head_;
  Runtime& runtime_;
  RoughHead rough_head_;
  Matrix ceilings_;
};

}  // namespace bitfold
