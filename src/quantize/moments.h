#pragma once

#include "backends/runtime.h"
#include "quantize/statistics.h"

namespace bitfold {

/// Adds up xᵀx and yᵀx over tokens. Each addition passes over the whole sums, so tokens wait until they are
/// many.
class Moments {
 public:
  Moments(size_t inputs, size_t outputs, Runtime& runtime)
      : runtime_(runtime), gram_(inputs, inputs), cross_(outputs, inputs) {}

  /// `y` is not read if there are no outputs.
  void add(ConstFloats x, ConstFloats y = {});

  /// On and above the diagonal.
  Matrix& gram() { return flush(), gram_; }
  Matrix& cross() { return flush(), cross_; }

 private:
  void add_now(ConstFloats x, ConstFloats y);
  void add_waiting();
  void flush();

  Runtime& runtime_;
  Matrix gram_;
  Matrix cross_;
  /// Each token's x, and then its y.
  Matrix waiting_;
  size_t waiting_tokens_ = 0;
};

/// Of the rows of `x`, with their Hessian.
InputStatistics statistics_of(ConstFloats x, Runtime& runtime);

/// The whole mean of xᵀx, from the upper triangle of its sum.
Matrix hessian_of(Matrix gram, size_t tokens, ThreadPool& pool);

}  // namespace bitfold
