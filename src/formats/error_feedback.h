// GPTQ's error feedback (Frantar and others, 2023): columns are rounded one by one, and each first takes on
// what best makes up for the errors before it. Any rounding will do that stays within a column.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/function_ref.h"
#include "base/matrix.h"

namespace bitfold {

class ErrorFeedback {
 public:
  /// Rounds part of the column at a position, and leaves the rounding error in its place.
  using Rounding = FunctionRef<void(size_t position, std::span<float> values)>;

  /// The arguments are those of `factor_with_relative_damping`.
  ErrorFeedback(ConstFloats hessian, size_t tokens, float damping, Runtime& runtime);

  /// The original column at each position.
  const std::vector<uint32_t>& order() const { return order_; }
  /// The loss is the sum of each position's squared rounding errors times this.
  double cost(size_t position) const { return costs_[position]; }
  const std::vector<std::string>& notes() const { return notes_; }

  /// Each row of `columns` is a position. Outputs do not affect one another, so threads may sweep strips.
  void sweep(ConstFloats columns, Rounding round) const;

 private:
  Runtime& runtime_;
  std::vector<uint32_t> order_;
  /// Row q says how much of each earlier error is taken from position q.
  Matrix shares_;
  std::vector<double> costs_;
  std::vector<std::string> notes_;
};

}  // namespace bitfold
