#pragma once

#include "backends/runtime.h"
#include "base/communicator.h"
#include "quantize/moments.h"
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

  Regression(size_t inputs, size_t outputs, Runtime& runtime)
      : runtime_(runtime), sums_(inputs, outputs, runtime) {}

  bool is_empty() const { return tokens_ == 0; }
  void observe(ConstFloats x, ConstFloats missing);
  void add(Regression& other);
  void broadcast(Communicator& ranks, size_t root);

  Matrix hessian() &&;
  Solution solve() &&;

 private:
  Runtime& runtime_;
  size_t tokens_ = 0;
  Moments sums_;
};

}  // namespace bitfold
