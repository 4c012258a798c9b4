#pragma once

#include <map>

#include "backends/cpu/sublayers/paged_cache.h"
#include "backends/runtime.h"

namespace bitfold {

/// The tokens of one step, which may belong to several sequences.
struct Batch {
  struct Place {
    PagedCache* cache;
    size_t position;
    /// The position after the last of its run.
    size_t end;
  };

  void assign(std::span<const Run> new_runs, Floats new_states, std::span<const Rope> ropes);
  /// Leaves out the first tokens.
  void drop(size_t tokens, std::span<const Rope> ropes);

  std::vector<Run> runs;
  Floats states;
  std::vector<Place> places;               ///< one a token
  std::vector<std::vector<float>> angles;  ///< for each RoPE
  /// For a body's outputs.
  Matrix scratch;
};

/// What lies between a path's two projections.
class SublayerBody {
 public:
  virtual ~SublayerBody() = default;

  /// What it adds to the cache. If anything, it is given every token of the batch.
  virtual PastShape past() const { return {}; }
  /// Returns a row for each token after the `skipped` first. It may overwrite `projected`.
  virtual Floats apply(Floats projected, size_t skipped, Batch& batch) const = 0;
};

using BodyPtr = std::unique_ptr<const SublayerBody>;

struct BodyContext {
  size_t index;  ///< among the stack's sublayers
  const LayerWeights& weights;
  Runtime& runtime;
  CacheType cache_type = CacheType::F16;
  /// The indices of the stack's sublayers that lend keys and values, by `AttentionSpec::lends_at`.
  std::map<size_t, size_t> lenders{};
};

// Each kind has a file of its own.
BodyPtr make_body(const AttentionSpec& spec, const BodyContext& context);
BodyPtr make_body(const MlpSpec& spec, const BodyContext& context);
BodyPtr make_body(const DeltaRuleSpec& spec, const BodyContext& context);
BodyPtr make_body(const ShortConvolutionSpec& spec, const BodyContext& context);
BodyPtr make_body(const LayerEmbeddingSpec& spec, const BodyContext& context);

}  // namespace bitfold
