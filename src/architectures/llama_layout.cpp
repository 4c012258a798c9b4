#include "architectures/llama_layout.h"

#include <fmt/core.h>

namespace bitfold {
namespace {

constexpr size_t kMaxHeadDim = 4096;

}  // namespace

LlamaLayout::LlamaLayout(const JsonView& config, std::string name_prefix, const Defaults& defaults)
    : prefix(std::move(name_prefix)),
      layers(size_of(config, "num_hidden_layers", kMaxLayers)),
      hidden(size_of(config, "hidden_size", kMaxWidth)),
      intermediate(size_of(config, "intermediate_size", kMaxWidth)),
      heads(size_of(config, "num_attention_heads", kMaxWidth, defaults.heads)),
      kv_heads(
          size_of(config, "num_key_value_heads", heads, defaults.kv_heads > 0 ? defaults.kv_heads : heads)),
      head_dim(size_of(config, "head_dim", kMaxHeadDim,
                       defaults.head_dim > 0 ? defaults.head_dim : hidden / heads)),
      context(size_of(config, "max_position_embeddings", kMaxContext, defaults.context)),
      epsilon(static_cast<float>(config.number_or("rms_norm_eps", defaults.epsilon))) {
  if (heads % kv_heads != 0)
    config.at("num_key_value_heads").fail("does not divide the number of heads", "correct the config");
}

ModelSpec LlamaLayout::model(const JsonView& config, bool tied_by_default) const {
  return {.hidden = hidden,
          .context = context,
          .embedding = prefix + "embed_tokens",
          .final_norm = {prefix + "norm", hidden, epsilon, NormKind::Rms, norm_offset},
          // Embedding models are saved bare, under the name of the class that they were tuned from.
          .head = prefix.empty() ? HeadSpec{} : head_of(config, "ForCausalLM", tied_by_default),
          .layer_stem = prefix + "layers."};
}

SublayerSpec LlamaLayout::attention(size_t layer) const {
  return {.norm = norm(layer, "input_layernorm", hidden),
          .input = {hidden,
                    {{module(layer, "self_attn.q_proj"), heads * head_dim},
                     {module(layer, "self_attn.k_proj"), kv_heads * head_dim},
                     {module(layer, "self_attn.v_proj"), kv_heads * head_dim}}},
          .body = AttentionSpec{.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .rope = 0},
          .output = {heads * head_dim, {{module(layer, "self_attn.o_proj"), hidden}}}};
}

SublayerSpec LlamaLayout::mlp(size_t layer, Activation activation) const {
  return {.norm = norm(layer, "post_attention_layernorm", hidden),
          .input = {hidden,
                    {{module(layer, "mlp.gate_proj"), intermediate},
                     {module(layer, "mlp.up_proj"), intermediate}}},
          .body = MlpSpec{activation, /*is_gated=*/true},
          .output = {intermediate, {{module(layer, "mlp.down_proj"), hidden}}}};
}

NormSpec LlamaLayout::norm(size_t layer, std::string_view name, size_t width) const {
  return {module(layer, name), width, epsilon, NormKind::Rms, norm_offset};
}

std::string LlamaLayout::module(size_t layer, std::string_view name) const {
  return fmt::format("{}layers.{}.{}", prefix, layer, name);
}

}  // namespace bitfold
