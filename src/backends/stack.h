// A model's layers on some back end. This header links nothing, so a back end that is a library of its own
// can use it.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "architectures/model_spec.h"
#include "backends/linear.h"

namespace bitfold {

struct NormWeights {
  /// With the spec's offset added.
  std::vector<float> weight;
  /// Empty for an RMS norm.
  std::vector<float> bias;
};

/// Where a stack gets its weights, while it is built. Both throw if a tensor is missing or has another shape.
class LayerWeights {
 public:
  virtual ~LayerWeights() = default;

  virtual LinearPtr linear(const LinearSpec& spec) const = 0;
  virtual NormWeights norm(const NormSpec& spec) const = 0;
};

/// What one sequence has left in a stack's layers. It grows on demand.
class Cache {
 public:
  virtual ~Cache() = default;
};

/// Consecutive tokens of one sequence. They overwrite what its cache holds from `position` on.
struct Run {
  Cache* cache;
  size_t position;
  size_t length;
};

class Stack {
 public:
  virtual ~Stack() = default;

  virtual std::unique_ptr<Cache> new_cache() const = 0;
  /// Updates the residual stream, which has a row for each token of the runs. Rows before `first_wanted` are
  /// only cached, and may be left half done.
  virtual void apply(std::span<const Run> runs, Floats hidden, size_t first_wanted) = 0;
};

/// `Rope::angles_at` for each token of the runs, one after another.
inline std::vector<float> angles_of(const Rope& rope, std::span<const Run> runs) {
  std::vector<float> angles;
  for (const Run& run : runs) {
    for (size_t i = 0; i < run.length; ++i) {
      angles.resize(angles.size() + rope.width());
      rope.angles_at(run.position + i, std::span(angles).last(rope.width()));
    }
  }
  return angles;
}

}  // namespace bitfold
