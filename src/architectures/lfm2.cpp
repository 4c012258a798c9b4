// LFM2: most layers mix tokens by a short gated convolution, and the others by attention.
#include <algorithm>

#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"
#include "base/arithmetic.h"

namespace bitfold {
namespace {

size_t mlp_width(const JsonView& config, size_t intermediate) {
  const size_t width = size_of(config, "block_ff_dim", kMaxWidth, intermediate);
  if (!config.boolean_or("block_auto_adjust_ff_dim", true)) return width;
  constexpr std::string_view kKey = "block_ffn_dim_multiplier";
  const size_t two_thirds = std::max<size_t>(2 * width / 3, 1);
  if (config.has_null(kKey)) return two_thirds;
  const double scaled =
      static_cast<double>(two_thirds) * (config.has(kKey) ? positive_number(config.at(kKey)) : 1);
  return round_up(static_cast<size_t>(std::clamp<double>(scaled, 1, kMaxWidth)),
                  size_of(config, "block_multiple_of", kMaxWidth, 256));
}

std::vector<bool> convolving_layers(const JsonView& config, size_t layers) {
  if (config.has("layer_types") || !config.has("full_attn_idxs"))
    return layers_of_type(config, layers, "conv", 1);
  const std::set<size_t> attending = listed_layers(config.at("full_attn_idxs"));
  std::vector<bool> convolves(layers);
  for (size_t layer = 0; layer < layers; ++layer) convolves[layer] = !attending.contains(layer);
  return convolves;
}

PathSpec short_convolution(const JsonView& config, const LlamaLayout& layout, size_t layer) {
  const size_t hidden = layout.hidden;
  const bool bias = config.boolean_or("conv_bias", false);
  return {.input = {hidden, {{layout.module(layer, "conv.in_proj"), 3 * hidden}}, bias},
          .body = ShortConvolutionSpec{{layout.module(layer, "conv.conv"), hidden,
                                        size_of(config, "conv_L_cache", kMaxTaps, 3), bias}},
          .output = {hidden, {{layout.module(layer, "conv.out_proj"), hidden}}, bias}};
}

PathSpec attention(const LlamaLayout& layout, size_t layer) {
  SublayerSpec sublayer = layout.attention(layer);
  sublayer.dense->output.parts.front().module = layout.module(layer, "self_attn.out_proj");
  heads_of(sublayer).query_norm = layout.norm(layer, "self_attn.q_layernorm", layout.head_dim);
  heads_of(sublayer).key_norm = layout.norm(layer, "self_attn.k_layernorm", layout.head_dim);
  return *sublayer.dense;
}

}  // namespace

ModelSpec describe_lfm2(const JsonView& config, const std::string& prefix) {
  LlamaLayout layout(config, prefix, {.context = 128000, .kv_heads = 8, .intermediate = 12288});
  layout.epsilon = static_cast<float>(config.number_or("norm_eps", 1e-5));
  ModelSpec model = layout.model(config, /*tied_by_default=*/true);
  model.head.is_tied = model.head.is_promised && config.boolean_or("tie_embedding", model.head.is_tied);
  model.final_norm->module = prefix + "embedding_norm";
  model.ropes = {read_rope(config, layout.head_dim, layout.context, {1e6})};
  model.context = model.ropes.front().context;
  const size_t width = mlp_width(config, layout.intermediate);
  const std::vector<bool> convolves = convolving_layers(config, layout.layers);
  for (size_t layer = 0; layer < layout.layers; ++layer) {
    model.layers.push_back(
        {{.norm = layout.norm(layer, "operator_norm", layout.hidden),
          .dense = convolves[layer] ? short_convolution(config, layout, layer) : attention(layout, layer)},
         {.norm = layout.norm(layer, "ffn_norm", layout.hidden),
          .dense = layout.gated_mlp(layer, "feed_forward", width, Activation::Silu, {"w1", "w3", "w2"})}});
  }
  return model;
}

}  // namespace bitfold
