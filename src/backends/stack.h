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
  /// With the spec's offset and scale.
  std::vector<float> weight;
  /// Empty for an RMS norm.
  std::vector<float> bias{};
};

/// Where a stack gets its weights, while it is built. All throw if a tensor is missing or has another shape.
class LayerWeights {
 public:
  virtual ~LayerWeights() = default;

  virtual LinearPtr linear(const LinearSpec& spec) const = 0;
  virtual NormWeights norm(const NormSpec& spec) const = 0;
  virtual std::vector<float> array(const ArraySpec& spec) const = 0;
};

/// What one sequence has left in a stack's layers. It grows on demand.
///
/// It may forget: a window lets go of what it has passed, and a recurrent state cannot be unwound. It can
/// then go back only to where it was saved, or to the start.
class Cache {
 public:
  virtual ~Cache() = default;

  virtual bool forgets() const { return false; }
  /// The most of its first `length` tokens that it can go on from.
  virtual size_t reach(size_t length) const { return length; }
  /// `length` is its own reach.
  virtual void rewind(size_t /*length*/) {}
  /// Makes `length`, where it now stands, a place to go back to. Only the latest few are kept.
  virtual void save(size_t /*length*/) {}
};

/// Consecutive tokens of one sequence. Its cache ends at `position`, or has been rewound to there.
struct Run {
  Cache* cache;
  size_t position;
  size_t length;
  /// Whether the whole text is longer than `ModelSpec::short_context`.
  bool is_long = false;
};

class Stack {
 public:
  virtual ~Stack() = default;

  virtual std::unique_ptr<Cache> new_cache() const = 0;
  /// Updates the states, which have a row of `ModelSpec::state_width` for each token of the runs. Rows before
  /// `first_wanted` are only cached, and may be left half done.
  virtual void apply(std::span<const Run> runs, Floats states, size_t first_wanted) = 0;
};

/// `Rope::angles_at` for each token of the runs, one after another.
inline std::vector<float> angles_of(const Rope& rope, std::span<const Run> runs) {
  std::vector<float> angles;
  for (const Run& run : runs) {
    for (size_t i = 0; i < run.length; ++i) {
      angles.resize(angles.size() + rope.width());
      rope.angles_at(run.position + i, run.is_long, std::span(angles).last(rope.width()));
    }
  }
  return angles;
}

}  // namespace bitfold
