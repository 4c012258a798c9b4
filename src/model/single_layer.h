#pragma once

#include "backends/cpu/stack.h"
#include "model/weights.h"

namespace bitfold {

/// One layer or a part of one, for jobs that hold no more of a model than that. Both specs outlive it.
class SingleLayer {
 public:
  SingleLayer(const ModelSpec& spec, const LayerSpec& sublayers, const Weights& weights)
      : stack_(cpu_stack(spec, {&sublayers, 1}, weights, weights.runtime())), cache_(stack_->new_cache()) {}

  /// Updates the residual stream of one whole text.
  void apply(Floats hidden) {
    const Run run{cache_.get(), 0, hidden.rows};
    stack_->apply({&run, 1}, hidden, 0);
  }

 private:
  std::unique_ptr<Stack> stack_;
  std::unique_ptr<Cache> cache_;
};

}  // namespace bitfold
