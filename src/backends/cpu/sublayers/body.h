#pragma once

#include "backends/cpu/sublayers/paged_cache.h"
#include "backends/runtime.h"

namespace bitfold {

/// The tokens of one step, which may belong to several sequences.
struct Batch {
  struct Place {
    PagedCache* cache;
    size_t position;
  };

  void assign(std::span<const Run> new_runs, std::span<const Rope> ropes) {
    runs = new_runs;
    places.clear();
    for (const auto& [cache, position, length] : runs) {
      for (size_t i = 0; i < length; ++i) places.push_back({static_cast<PagedCache*>(cache), position + i});
    }
    angles.clear();
    for (const Rope& rope : ropes) angles.push_back(angles_of(rope, runs));
  }

  std::span<const Run> runs;
  std::vector<Place> places;               ///< one a token
  std::vector<std::vector<float>> angles;  ///< for each RoPE
  /// For a body's outputs.
  Matrix scratch;
};

/// What lies between a sublayer's two projections.
class SublayerBody {
 public:
  virtual ~SublayerBody() = default;

  /// If so, it is given every token of the batch.
  virtual bool mixes_tokens() const = 0;
  /// Returns a row for each token after the `skipped` first. It may overwrite `projected`.
  virtual Floats apply(Floats projected, size_t skipped, Batch& batch) const = 0;
};

struct BodyContext {
  size_t index;  ///< among the stack's sublayers
  const LayerWeights& weights;
  Runtime& runtime;
};

}  // namespace bitfold
