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

/// How attention's keys and values are kept.
enum class CacheType { F16, Q8 };

/// What one sequence has left in a stack's layers. It grows on demand.
///
/// It may forget: a window lets go of what it has passed, and a recurrent state cannot be unwound.
class Cache {
 public:
  virtual ~Cache() = default;

  /// The two share their memory, until one of them writes to it.
  virtual std::unique_ptr<Cache> fork() const = 0;
  /// The fewest of its tokens that it can go on from, other than none.
  virtual size_t shortest() const { return 0; }
  /// Keeps its first `length` tokens: none, or at least `shortest`.
  virtual void rewind(size_t length) = 0;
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
  /// Whether its caches do.
  virtual bool forgets() const { return false; }
  /// The most that a cache of `tokens` takes, if no run is longer than `longest_run`.
  virtual size_t cache_bytes(size_t tokens, size_t longest_run) const = 0;
  /// What all its caches take now, counting once what they share.
  virtual size_t cache_bytes_in_use() const = 0;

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
