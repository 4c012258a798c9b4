// Llama, and the families that differ from it only in biases, windows and extra norms.
#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"

namespace bitfold {
namespace {

struct Traits {
  double default_theta = 10000;
  std::string_view default_activation = "silu";
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// Layers slide from this one on, unless `layer_types` says which do.
  std::optional<size_t> first_sliding_layer{};
  bool head_norms = false;
  bool inner_norms = false;
};

ModelSpec describe(const JsonView& config, const LlamaLayout& layout, const Traits& traits) {
  ModelSpec model = layout.model(config, /*tied_by_default=*/false);
  const Activation activation = activation_of(config, "hidden_act", traits.default_activation);
  model.ropes = {read_rope(config, layout.head_dim, layout.context, traits.default_theta)};
  model.context = model.ropes.front().context;
  const std::vector<bool> slides = sliding_layers_of(config, layout.layers);

  for (size_t layer = 0; layer < layout.layers; ++layer) {
    SublayerSpec attention = layout.attention(layer);
    SublayerSpec mlp = layout.mlp(layer, activation);
    attention.input.requires_bias = traits.qkv_bias;
    attention.output.requires_bias = traits.output_bias;
    mlp.input.requires_bias = mlp.output.requires_bias = traits.mlp_bias;

    auto& heads = std::get<AttentionSpec>(attention.body);
    if (traits.first_sliding_layer &&
        (slides.empty() ? layer >= *traits.first_sliding_layer : slides[layer])) {
      heads.window = sliding_window_of(config);
    }
    if (traits.head_norms) {
      heads.query_norm = layout.norm(layer, "self_attn.q_norm", layout.head_dim);
      heads.key_norm = layout.norm(layer, "self_attn.k_norm", layout.head_dim);
    }
    if (traits.inner_norms) {
      attention.inner_norm = layout.norm(layer, "self_attn.attn_sub_norm", attention.output.in_features);
      mlp.inner_norm = layout.norm(layer, "mlp.ffn_sub_norm", layout.intermediate);
    }
    model.layers.push_back({std::move(attention), std::move(mlp)});
  }
  return model;
}

std::optional<size_t> qwen_sliding_layer(const JsonView& config) {
  if (!config.boolean_or("use_sliding_window", false)) return std::nullopt;
  return config.count_or("max_window_layers", 28);
}

}  // namespace

ModelSpec describe_llama(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  return describe(config, {config, prefix, {.context = 2048}},
                  {.qkv_bias = bias, .output_bias = bias, .mlp_bias = config.boolean_or("mlp_bias", false)});
}

ModelSpec describe_mistral(const JsonView& config, const std::string& prefix) {
  return describe(config, {config, prefix, {.context = 131072}}, {.first_sliding_layer = 0});
}

ModelSpec describe_qwen2(const JsonView& config, const std::string& prefix) {
  return describe(config, {config, prefix, {.context = 32768}},
                  {.qkv_bias = true, .first_sliding_layer = qwen_sliding_layer(config)});
}

ModelSpec describe_qwen3(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  return describe(config, {config, prefix, {.context = 32768, .head_dim = 128}},
                  {.qkv_bias = bias,
                   .output_bias = bias,
                   .first_sliding_layer = qwen_sliding_layer(config),
                   .head_norms = true});
}

ModelSpec describe_bitnet(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  return describe(config, {config, prefix, {.context = 2048, .epsilon = 1e-5}},
                  {.default_theta = 500000,
                   .default_activation = "relu2",
                   .qkv_bias = bias,
                   .output_bias = bias,
                   .inner_norms = true});
}

}  // namespace bitfold
