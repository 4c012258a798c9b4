#pragma once

#include <string>
#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// Projections of one input, as the architecture expects them to be.
struct LinearSpec {
  struct Part {
    std::string module;
    size_t out_features;
  };

  size_t in_features;
  std::vector<Part> parts;
  /// A stored bias is applied either way.
  bool requires_bias = false;
};

/// Where a model gets its weights. This is all that the model knows of formats.
class Weights {
 public:
  virtual ~Weights() = default;

  /// For what no format touches: the config, norms and embeddings.
  virtual const Checkpoint& checkpoint() const = 0;
  virtual Runtime& runtime() const = 0;

  virtual bool has_module(const std::string& module) const = 0;
  /// Throws if a part is missing or has another shape.
  virtual LinearPtr linear(const LinearSpec& spec) const = 0;
};

}  // namespace bitfold
