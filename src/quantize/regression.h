#pragma once

#include "backends/runtime.h"
#include "base/communicator.h"
#include "quantize/statistics.h"

namespace bitfold {

/// The sums for a least-squares map from a matrix's inputs to something that they miss.
class Regression {
 public:
  struct Solution {
    InputStatistics statistics;
    /// The share of the map that is trusted.
    Matrix map;
  };

  Regression(size_t inputs, size_t outputs) : gram_(inputs, inputs), cross_(outputs, inputs) {}

  bool is_empty() const { return tokens_ == 0; }
  void observe(ConstFloats x, ConstFloats missing, Runtime& runtime);
  void operator+=(const Regression& other);
  void broadcast(Communicator& ranks, size_t root);

  Matrix hessian() &&;
  Solution solve(Runtime& runtime) &&;

 private:
  size_t tokens_ = 0;
  Matrix gram_;
  Matrix cross_;
};

}  // namespace bitfold
