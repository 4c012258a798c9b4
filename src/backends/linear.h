#pragma once

#include <memory>
#include <vector>

#include "base/matrix.h"

namespace bitfold {

/// y = x Wᵀ + bias, however W is stored.
///
/// One Linear may stand for several projections of the same input (q, k and v; gate and up). Their outputs
/// then lie side by side, and whatever is done to the input is done once.
class Linear {
 public:
  virtual ~Linear() = default;

  size_t in_features() const { return in_features_; }
  size_t out_features() const { return out_features_; }

  /// One token a row. The result does not depend on the number of threads.
  virtual void apply(ConstFloats x, Floats y) const = 0;

 protected:
  Linear(size_t in_features, size_t out_features) : in_features_(in_features), out_features_(out_features) {}

 private:
  size_t in_features_;
  size_t out_features_;
};

using LinearPtr = std::unique_ptr<const Linear>;

/// Projections of one input that have nothing else in common.
LinearPtr side_by_side(std::vector<LinearPtr> parts);

}  // namespace bitfold
