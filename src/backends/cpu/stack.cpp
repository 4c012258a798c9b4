#include "backends/cpu/stack.h"

#include <algorithm>
#include <deque>

#include "backends/cpu/sublayers/mixture.h"

namespace bitfold {
namespace {

struct Sublayer {
  Sublayer(const SublayerSpec& spec, const BodyContext& context)
      : norm(optional_norm(spec.norm, context.weights, context.runtime.isa)),
        residual(spec, context.weights, context.runtime) {
    if (spec.dense) dense.emplace(*spec.dense, context);
    if (spec.mixture) mixture.emplace(spec, context);
  }

  std::optional<Norm> norm;
  std::optional<Path> dense;
  std::optional<Mixture> mixture;
  Residual residual;
};

class CpuStack final : public Stack {
 public:
  CpuStack(const ModelSpec& model, std::span<const LayerSpec> layers, const LayerWeights& weights,
           Runtime& runtime, CacheType cache_type)
      : model_(model), runtime_(runtime) {
    BodyContext context{0, weights, runtime, cache_type};
    for (const LayerSpec& layer : layers) {
      for (const SublayerSpec& spec : layer) {
        const std::optional<Path>& path = sublayers_.emplace_back(spec, context).dense;
        pasts_.push_back(path ? path->body().past() : PastShape{});
        if (!pasts_.back().is_empty()) last_to_remember_ = context.index;
        if (const auto* attention = spec.body<AttentionSpec>(); attention != nullptr && attention->lends_at)
          context.lenders[*attention->lends_at] = context.index;
        ++context.index;
      }
    }
  }

  std::unique_ptr<Cache> new_cache() const override {
    return std::make_unique<PagedCache>(sublayers_.size());
  }

  bool forgets() const override { return std::ranges::any_of(pasts_, &PastShape::forgets); }

  size_t cache_bytes(size_t tokens, size_t longest_run) const override {
    size_t bytes = 0;
    for (const PastShape& past : pasts_) bytes += past.bytes(tokens, longest_run);
    return bytes;
  }

  size_t cache_bytes_in_use() const override { return pool_.bytes_in_use(); }

  void apply(std::span<const Run> runs, Floats states, size_t first_wanted) override {
    for (const Run& run : runs) static_cast<PagedCache*>(run.cache)->reserve(run, pasts_, pool_);
    batch_.assign(runs, states, model_.ropes);
    for (size_t i = 0; i < sublayers_.size() && batch_.states.rows > 0; ++i) {
      // No later token needs anything more of the earlier ones.
      const size_t skipped = i == last_to_remember_ ? first_wanted : 0;
      apply(sublayers_[i], skipped);
      if (skipped > 0) batch_.drop(skipped, model_.ropes);
    }
  }

 private:
  void apply(const Sublayer& sublayer, size_t skipped) {
    const Floats hidden = batch_.states.slice_columns(0, model_.hidden);
    const ConstFloats x = normed(sublayer.norm, hidden, normed_, runtime_.pool);
    update_.reshape(hidden.rows - skipped, hidden.columns);
    if (sublayer.dense) sublayer.dense->apply(x, update_, batch_, projected_);
    if (sublayer.mixture) sublayer.mixture->apply(hidden, x, update_, batch_, mixture_scratch_);
    sublayer.residual.add(update_, hidden.slice_rows(skipped, update_.rows()));
  }

  const ModelSpec& model_;
  Runtime& runtime_;
  std::deque<Sublayer> sublayers_;
  size_t last_to_remember_ = SIZE_MAX;
  std::vector<PastShape> pasts_;
  PagePool pool_;

  Batch batch_;
  Matrix normed_;
  Matrix projected_;
  Matrix update_;
  Mixture::Scratch mixture_scratch_;
};

}  // namespace

std::unique_ptr<Stack> cpu_stack(const ModelSpec& model, std::span<const LayerSpec> layers,
                                 const LayerWeights& weights, Runtime& runtime, CacheType cache_type) {
  return std::make_unique<CpuStack>(model, layers, weights, runtime, cache_type);
}

}  // namespace bitfold
