// Bodies that act on each token by itself.
#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/sublayers/body.h"

namespace bitfold {
namespace {

class Mlp final : public SublayerBody {
 public:
  Mlp(const MlpSpec& spec, Runtime& runtime) : spec_(spec), runtime_(runtime) {}

  Floats apply(Floats projected, size_t skipped, Batch& /*batch*/) const override {
    const size_t width = projected.columns / (spec_.is_gated ? 2 : 1);
    const Floats inner = projected.block(skipped, 0, projected.rows - skipped, width);
    for_each_token(runtime_.pool, inner.rows, [&](size_t token) {
      const std::span<float> values = inner.row(token);
      vector_kernels(runtime_.isa)
          .activate(spec_.activation, values, spec_.is_gated ? values.data() + width : nullptr);
    });
    return inner;
  }

 private:
  MlpSpec spec_;
  Runtime& runtime_;
};

class LayerEmbedding final : public SublayerBody {
 public:
  LayerEmbedding(const LayerEmbeddingSpec& spec, Runtime& runtime) : spec_(spec), runtime_(runtime) {}

  Floats apply(Floats projected, size_t skipped, Batch& batch) const override {
    const Floats inner = projected.slice_rows(skipped, projected.rows - skipped);
    for_each_token(runtime_.pool, inner.rows, [&](size_t token) {
      vector_kernels(runtime_.isa)
          .activate(spec_.activation, inner.row(token), &batch.states.row(skipped + token)[spec_.column]);
    });
    return inner;
  }

 private:
  LayerEmbeddingSpec spec_;
  Runtime& runtime_;
};

}  // namespace

BodyPtr make_body(const MlpSpec& spec, const BodyContext& context) {
  return std::make_unique<Mlp>(spec, context.runtime);
}

BodyPtr make_body(const LayerEmbeddingSpec& spec, const BodyContext& context) {
  return std::make_unique<LayerEmbedding>(spec, context.runtime);
}

}  // namespace bitfold
