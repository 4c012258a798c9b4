// Qwen3.5 and its mixtures. Most layers keep a state of fixed size by the gated delta rule; the others have
// gated attention, and turn only a part of each head. Text has one position on all three of RoPE's axes, so
// the sections of those change nothing.
#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"

namespace bitfold {
namespace {

SublayerSpec delta_rule(const JsonView& config, const LlamaLayout& layout, size_t layer,
                        Activation activation) {
  const size_t key_heads = size_of(config, "linear_num_key_heads", kMaxHeadDim, 16);
  const size_t value_heads = size_of(config, "linear_num_value_heads", kMaxHeadDim, 32);
  const size_t key_dim = size_of(config, "linear_key_head_dim", kMaxHeadDim, 128);
  const size_t value_dim = size_of(config, "linear_value_head_dim", kMaxHeadDim, 128);
  const size_t values = value_heads * value_dim;
  const size_t channels = 2 * key_heads * key_dim + values;
  if (value_heads % key_heads != 0)
    config.fail("has a linear_num_key_heads that does not divide linear_num_value_heads",
                "correct the config");
  if (channels > kMaxWidth) config.fail("makes the heads of linear attention too wide", "correct the config");
  const auto name = [&](const char* leaf) { return layout.module(layer, "linear_attn.") + leaf; };
  return {.norm = layout.norm(layer, "input_layernorm", layout.hidden),
          .dense = PathSpec{
              .input = {layout.hidden,
                        {{name("in_proj_qkv"), channels},
                         {name("in_proj_z"), values},
                         {name("in_proj_b"), value_heads},
                         {name("in_proj_a"), value_heads}}},
              .body = DeltaRuleSpec{.key_heads = key_heads,
                                    .value_heads = value_heads,
                                    .key_dim = key_dim,
                                    .value_dim = value_dim,
                                    .convolution = {name("conv1d"), channels,
                                                    size_of(config, "linear_conv_kernel_dim", kMaxTaps, 4)},
                                    .activation = activation,
                                    .log_rates = {name("A_log"), {value_heads}},
                                    .step_biases = {name("dt_bias"), {value_heads}},
                                    .head_norm = {name("norm"), value_dim, layout.epsilon}},
              .output = {values, {{name("out_proj"), layout.hidden}}}}};
}

SublayerSpec gated_attention(const JsonView& config, const LlamaLayout& layout, size_t layer) {
  SublayerSpec attention = layout.attention(layer);
  layout.add_head_norms(layer, attention);
  set_biases(*attention.dense, config.boolean_or("attention_bias", false));
  heads_of(attention).is_gated = true;
  attention.dense->input.parts.front().out_features *= 2;
  return attention;
}

SublayerSpec mixture(const JsonView& config, const LlamaLayout& layout, size_t layer, Activation activation) {
  const size_t width = size_of(config, "moe_intermediate_size", kMaxWidth, 512);
  SublayerSpec sublayer =
      layout.mixture(layer, layout.experts(config, 256, "num_experts_per_tok", 8, width, activation));
  sublayer.dense =
      layout.gated_mlp(layer, "mlp.shared_expert",
                       size_of(config, "shared_expert_intermediate_size", kMaxWidth, 512), activation, {});
  sublayer.mixture->router.parts.push_back({layout.module(layer, "mlp.shared_expert_gate"), 1});
  return sublayer;
}

ModelSpec describe(const JsonView& config, LlamaLayout layout, bool has_experts) {
  layout.norm_offset = 1;
  ModelSpec model = layout.model(config, /*tied_by_default=*/false);
  model.ropes = {read_rope(config, layout.head_dim, layout.context, {.share = 0.25})};
  model.context = model.ropes.front().context;
  model.own_stems = {layout.prefix, model.head.module};  // and not the layer that drafts a second token
  const Activation activation = activation_of(config, "hidden_act", "silu");
  const std::vector<bool> recurs = layers_of_type(config, layout.layers, "linear_attention",
                                                  size_of(config, "full_attention_interval", kMaxLayers, 4));
  for (size_t layer = 0; layer < layout.layers; ++layer) {
    model.layers.push_back(
        {recurs[layer] ? delta_rule(config, layout, layer, activation)
                       : gated_attention(config, layout, layer),
         has_experts ? mixture(config, layout, layer, activation) : layout.mlp(layer, activation)});
  }
  return model;
}

}  // namespace

ModelSpec describe_qwen3_5(const JsonView& config, const std::string& prefix) {
  return describe(config, {config, prefix, {.context = 32768, .head_dim = 256, .kv_heads = 4}},
                  /*has_experts=*/false);
}

ModelSpec describe_qwen3_5_moe(const JsonView& config, const std::string& prefix) {
  return describe(config,
                  {config, prefix, {.context = 32768, .head_dim = 256, .kv_heads = 2, .intermediate = 1}},
                  /*has_experts=*/true);
}

}  // namespace bitfold
