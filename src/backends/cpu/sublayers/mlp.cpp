#include "backends/cpu/sublayers/mlp.h"

#include "backends/cpu/for_each_token.h"
#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold {
namespace {

class Mlp final : public SublayerBody {
 public:
  Mlp(const MlpSpec& spec, Runtime& runtime) : spec_(spec), runtime_(runtime) {}

  bool mixes_tokens() const override { return false; }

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

}  // namespace

std::unique_ptr<const SublayerBody> make_body(const MlpSpec& spec, const BodyContext& context) {
  return std::make_unique<Mlp>(spec, context.runtime);
}

}  // namespace bitfold
