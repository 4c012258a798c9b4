#pragma once

#include "backends/cpu/stack.h"
#include "model/weights.h"

namespace bitfold {

/// One layer or a part of one, for jobs that hold no more of a model than that. Both specs outlive it.
class SingleLayer {
 public:
  SingleLayer(const ModelSpec& spec, const LayerSpec& sublayers, const Weights& weights)
      : short_context_(spec.short_context()),
        stack_(cpu_stack(spec, {&sublayers, 1}, weights, weights.runtime())),
        cache_(stack_->new_cache()) {}

  /// Updates the states of one whole text.
  void apply(Floats states) {
    cache_->rewind(0);
    const Run run{cache_.get(), 0, states.rows, states.rows > short_context_};
    stack_->apply({&run, 1}, states, 0);
  }

 private:
  size_t short_context_;
  std::unique_ptr<Stack> stack_;
  std::unique_ptr<Cache> cache_;
};

}  // namespace bitfold
