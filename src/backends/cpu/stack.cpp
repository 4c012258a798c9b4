#include "backends/cpu/stack.h"

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/sublayers/attention.h"
#include "backends/cpu/sublayers/mlp.h"
#include "backends/cpu/sublayers/norm.h"

namespace bitfold {
namespace {

struct Sublayer {
  Norm norm;
  LinearPtr input;
  std::unique_ptr<const SublayerBody> body;
  std::optional<Norm> inner_norm;
  LinearPtr output;
  std::optional<Norm> output_norm;
};

class CpuStack final : public Stack {
 public:
  CpuStack(const ModelSpec& model, std::span<const LayerSpec> layers, const LayerWeights& weights,
           Runtime& runtime)
      : model_(model), runtime_(runtime) {
    for (const LayerSpec& layer : layers) {
      for (const SublayerSpec& spec : layer) {
        const BodyContext context{sublayers_.size(), weights, runtime};
        sublayers_.push_back(
            {Norm(spec.norm, weights, runtime.isa), weights.linear(spec.input),
             std::visit([&](const auto& body) { return make_body(body, context); }, spec.body),
             optional_norm(spec.inner_norm, weights, runtime.isa), weights.linear(spec.output),
             optional_norm(spec.output_norm, weights, runtime.isa)});
        if (sublayers_.back().body->mixes_tokens()) last_mixer_ = context.index;
      }
    }
  }

  std::unique_ptr<Cache> new_cache() const override {
    return std::make_unique<PagedCache>(sublayers_.size());
  }

  void apply(std::span<const Run> runs, Floats hidden, size_t first_wanted) override {
    batch_.assign(runs, model_.ropes);
    for (size_t i = 0; i < sublayers_.size() && hidden.rows > 0; ++i) {
      // No later token needs anything more of the earlier ones.
      const size_t skipped = i == last_mixer_ ? first_wanted : 0;
      apply(sublayers_[i], hidden, skipped);
      hidden = hidden.slice_rows(skipped, hidden.rows - skipped);
    }
  }

 private:
  void apply(const Sublayer& sublayer, Floats hidden, size_t skipped) {
    ThreadPool& pool = runtime_.pool;
    normed_.reshape(hidden.rows, hidden.columns);
    projected_.reshape(hidden.rows, sublayer.input->out_features());
    for_each_token(pool, hidden.rows,
                   [&](size_t token) { sublayer.norm.apply(hidden.row(token), normed_.row(token)); });
    sublayer.input->apply(normed_, projected_);

    const Floats inner = sublayer.body->apply(projected_, skipped, batch_);
    if (inner.rows == 0) return;
    if (sublayer.inner_norm)
      for_each_token(pool, inner.rows, [&](size_t token) { sublayer.inner_norm->apply(inner.row(token)); });

    const Floats update = normed_.view().slice_rows(skipped, inner.rows);
    sublayer.output->apply(inner, update);
    for_each_token(pool, update.rows, [&](size_t token) {
      if (sublayer.output_norm) sublayer.output_norm->apply(update.row(token));
      vector_kernels(runtime_.isa).add(hidden.row(skipped + token), update.row(token).data());
    });
  }

  const ModelSpec& model_;
  Runtime& runtime_;
  std::vector<Sublayer> sublayers_;
  size_t last_mixer_ = 0;

  Batch batch_;
  Matrix normed_;
  Matrix projected_;
};

}  // namespace

std::unique_ptr<Stack> cpu_stack(const ModelSpec& model, std::span<const LayerSpec> layers,
                                 const LayerWeights& weights, Runtime& runtime) {
  return std::make_unique<CpuStack>(model, layers, weights, runtime);
}

}  // namespace bitfold
