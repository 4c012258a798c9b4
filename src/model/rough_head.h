#pragma once

#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "containers/tensor.h"

namespace bitfold {

/// A 6-bit copy of a dense head, which knows how wrong it can be.
class RoughHead {
 public:
  RoughHead(const Tensor& head, Runtime& runtime);

  /// For the first `ceilings.columns` tokens: no float32 sum of a token's logit is above its ceiling.
  void ceilings(ConstFloats hidden, Floats ceilings);

 private:
  Runtime& runtime_;
  /// A real head's columns have large means, which move every logit alike, and very different spreads. The
  /// copy is made with both taken out.
  std::vector<float> means_;
  std::vector<float> deviations_;
  /// For each token, the most that its rough logit can be off, for each unit of a state's reach.
  std::vector<float> radii_;
  LinearPtr copy_;
  Matrix scaled_hidden_;
  Matrix rough_logits_;
};

}  // namespace bitfold
