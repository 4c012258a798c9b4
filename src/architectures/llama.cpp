// Llama, and the families that differ from it only in biases, windows, positions, extra norms and experts.
#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

struct Traits {
  RopeDefaults rope{};
  std::string_view default_activation = "silu";
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  /// Layers slide from this one on, unless `layer_types` says which do.
  std::optional<size_t> first_sliding_layer{};
  size_t default_window = 4096;
  bool is_tied_by_default = false;
  bool head_norms = false;
  bool inner_norms = false;
};

ModelSpec describe(const JsonView& config, const LlamaLayout& layout, const Traits& traits) {
  ModelSpec model = layout.model(config, traits.is_tied_by_default);
  const Activation activation = activation_of(config, "hidden_act", traits.default_activation);
  model.ropes = {read_rope(config, layout.head_dim, layout.context, traits.rope)};
  model.context = model.ropes.front().context;
  const std::vector<bool> slides = layers_of_type(config, layout.layers, kSliding);

  for (size_t layer = 0; layer < layout.layers; ++layer) {
    SublayerSpec attention = layout.attention(layer);
    SublayerSpec mlp = layout.mlp(layer, activation);
    attention.dense->input.requires_bias = traits.qkv_bias;
    attention.dense->output.requires_bias = traits.output_bias;
    set_biases(*mlp.dense, traits.mlp_bias);
    if (traits.first_sliding_layer &&
        (slides.empty() ? layer >= *traits.first_sliding_layer : slides[layer])) {
      heads_of(attention).window = sliding_window_of(config, traits.default_window);
    }
    if (traits.head_norms) layout.add_head_norms(layer, attention);
    if (traits.inner_norms) {
      attention.dense->inner_norm =
          layout.norm(layer, "self_attn.attn_sub_norm", layout.heads * layout.head_dim);
      mlp.dense->inner_norm = layout.norm(layer, "mlp.ffn_sub_norm", layout.intermediate);
    }
    model.layers.push_back({std::move(attention), std::move(mlp)});
  }
  return model;
}

std::optional<size_t> qwen_sliding_layer(const JsonView& config) {
  if (!config.boolean_or("use_sliding_window", false)) return std::nullopt;
  return config.count_or("max_window_layers", 28);
}

/// For a family that gives every layer its window, whatever `layer_types` says.
void slide_all(ModelSpec& model, size_t window) {
  for (LayerSpec& layer : model.layers) heads_of(layer.front()).window = window;
}

/// Makes one stored matrix of a projection's parts.
void fuse(LinearSpec& linear, std::string module) {
  size_t outputs = 0;
  for (const LinearSpec::Part& part : linear.parts) outputs += part.out_features;
  linear.parts = {{std::move(module), outputs}};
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

ModelSpec describe_ministral3(const JsonView& config, const std::string& prefix) {
  constexpr RopeDefaults kRope{.parameters = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
      "original_max_position_embeddings": 16384, "mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1})"};
  ModelSpec model =
      describe(config, {config, prefix, {.context = 262144, .epsilon = 1e-5, .head_dim = 128, .kv_heads = 8}},
               {.rope = kRope});
  slide_all(model, sliding_window_of(config, AttentionSpec::kNoWindow));
  const JsonView parameters = rope_parameters_of(config, kRope);
  const auto growth = static_cast<float>(parameters.at("llama_4_scaling_beta").number());
  const size_t period = size_of(parameters, "original_max_position_embeddings", kMaxContext);
  for (LayerSpec& layer : model.layers) {
    if (growth != 0) heads_of(layer.front()).temperature = {growth, period};
  }
  return model;
}

ModelSpec describe_mixtral(const JsonView& config, const std::string& prefix) {
  const LlamaLayout layout(config, prefix, {.context = 131072, .epsilon = 1e-5, .kv_heads = 8});
  ModelSpec model = describe(config, layout, {.rope = {1e6}});
  slide_all(model, sliding_window_of(config, AttentionSpec::kNoWindow));
  LlamaLayout::Experts experts = layout.experts(config, 8, "num_experts_per_tok", 2, layout.intermediate,
                                                activation_of(config, "hidden_act", "silu"));
  experts.router = "block_sparse_moe.gate";
  experts.list = "block_sparse_moe.experts";
  experts.names = {"w1", "w3", "w2"};
  for (size_t layer = 0; layer < layout.layers; ++layer)
    model.layers[layer].back() = layout.mixture(layer, experts);
  return model;
}

ModelSpec describe_phi3(const JsonView& config, const std::string& prefix) {
  const LlamaLayout layout(config, prefix, {.context = 4096, .epsilon = 1e-5});
  ModelSpec model = describe(config, layout, {.rope = {.share = 1}});
  const Rope::Origin& rope = model.ropes.front().origin;
  if (rope.type != "default" && rope.type != "longrope" && rope.type != "su")
    refuse_unsupported(rope_parameters_of(config, {}), "asks for a type of RoPE that Phi-3 does not have",
                       "use longrope");
  constexpr double kUsualOriginal = 4096;
  if (rope.type != "default" &&
      rope.original_context != config.number_or("original_max_position_embeddings", kUsualOriginal))
    refuse_unsupported(config, "leaves unclear how long a short text is",
                       "set original_max_position_embeddings at its top");
  slide_all(model, sliding_window_of(config, AttentionSpec::kNoWindow));
  for (size_t layer = 0; layer < layout.layers; ++layer) {
    fuse(model.layers[layer].front().dense->input, layout.module(layer, "self_attn.qkv_proj"));
    fuse(model.layers[layer].back().dense->input, layout.module(layer, "mlp.gate_up_proj"));
  }
  return model;
}

ModelSpec describe_smollm3(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  const LlamaLayout layout(config, prefix, {.context = 32768, .kv_heads = 4});
  ModelSpec model = describe(config, layout,
                             {.rope = {2e6},
                              .qkv_bias = bias,
                              .output_bias = bias,
                              .mlp_bias = config.boolean_or("mlp_bias", false),
                              .is_tied_by_default = true});
  // Despite its name, the list has a 1 for each layer that does turn.
  const std::vector<JsonView> turns =
      config.has("no_rope_layers") ? config.at("no_rope_layers").items() : std::vector<JsonView>{};
  if (config.has("no_rope_layers") && turns.size() < layout.layers)
    config.at("no_rope_layers").fail("is shorter than num_hidden_layers", "correct the config");
  const size_t period = size_of(config, "no_rope_layer_interval", kMaxLayers, 4);
  const std::vector<bool> slides = layers_of_type(config, layout.layers, kSliding);
  for (size_t layer = 0; layer < layout.layers; ++layer) {
    AttentionSpec& heads = heads_of(model.layers[layer].front());
    if (turns.empty() ? (layer + 1) % period == 0 : turns[layer].count() == 0) heads.rope.reset();
    if (slides.empty() ? !heads.rope && config.boolean_or("use_sliding_window", false) : slides[layer])
      heads.window = sliding_window_of(config, AttentionSpec::kNoWindow);
  }
  return model;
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

ModelSpec describe_qwen3_moe(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  const LlamaLayout layout(config, prefix, {.context = 32768, .kv_heads = 4, .intermediate = 6144});
  ModelSpec model = describe(config, layout, {.qkv_bias = bias, .output_bias = bias, .head_norms = true});
  if (config.boolean_or("use_sliding_window", false)) slide_all(model, sliding_window_of(config));
  const LlamaLayout::Experts experts = layout.experts(
      config, 128, "num_experts_per_tok", 8, size_of(config, "moe_intermediate_size", kMaxWidth, 768),
      activation_of(config, "hidden_act", "silu"));
  const size_t period = size_of(config, "decoder_sparse_step", kMaxLayers, 1);
  const std::set<size_t> dense =
      config.has("mlp_only_layers") ? listed_layers(config.at("mlp_only_layers")) : std::set<size_t>{};
  for (size_t layer = 0; layer < layout.layers; ++layer) {
    if (dense.contains(layer) || (layer + 1) % period != 0) continue;
    SublayerSpec& sublayer = model.layers[layer].back() = layout.mixture(layer, experts);
    sublayer.mixture->renormalizes = config.boolean_or("norm_topk_prob", false);
  }
  return model;
}

ModelSpec describe_bitnet(const JsonView& config, const std::string& prefix) {
  const bool bias = config.boolean_or("attention_bias", false);
  ModelSpec model = describe(config, {config, prefix, {.context = 2048, .epsilon = 1e-5}},
                             {.rope = {500000},
                              .default_activation = "relu2",
                              .qkv_bias = bias,
                              .output_bias = bias,
                              .inner_norms = true});
  model.head.suits_bytes = true;
  return model;
}

}  // namespace bitfold
