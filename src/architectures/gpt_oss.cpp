// gpt-oss: every layer is a mixture of experts with biases, and attention has sinks.
#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"

namespace bitfold {

ModelSpec describe_gpt_oss(const JsonView& config, const std::string& prefix) {
  constexpr RopeDefaults kRope{.theta = 150000, .parameters = R"({"rope_type": "yarn", "factor": 32,
      "truncate": false, "original_max_position_embeddings": 4096})"};
  const LlamaLayout layout(config, prefix,
                           {.context = 131072, .epsilon = 1e-5, .head_dim = 64, .kv_heads = 8});
  ModelSpec model = layout.model(config, /*tied_by_default=*/false);
  model.ropes = {read_rope(config, layout.head_dim, layout.context, kRope)};
  model.context = model.ropes.front().context;
  const std::vector<bool> slides = layers_of_type(config, layout.layers, kSliding, 2);
  LlamaLayout::Experts experts =
      layout.experts(config, 128, "num_experts_per_tok", 4, layout.intermediate, Activation::ClampedSwiglu);
  experts.router = "mlp.router";

  for (size_t layer = 0; layer < layout.layers; ++layer) {
    SublayerSpec attention = layout.attention(layer);
    set_biases(*attention.dense, config.boolean_or("attention_bias", true));
    heads_of(attention).sinks = {layout.module(layer, "self_attn.sinks"), {layout.heads}};
    if (slides[layer]) heads_of(attention).window = sliding_window_of(config, 128);

    SublayerSpec mlp = layout.mixture(layer, experts);
    mlp.mixture->router.requires_bias = true;
    for (PathSpec& expert : mlp.mixture->experts) set_biases(expert, true);
    model.layers.push_back({std::move(attention), std::move(mlp)});
  }
  return model;
}

}  // namespace bitfold
