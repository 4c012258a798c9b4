#include "architectures/llama_layout.h"

#include <fmt/core.h>

namespace bitfold {

LlamaLayout::LlamaLayout(const JsonView& config, std::string name_prefix, const Defaults& defaults)
    : prefix(std::move(name_prefix)),
      layers(size_of(config, "num_hidden_layers", kMaxLayers)),
      hidden(size_of(config, "hidden_size", kMaxWidth)),
      intermediate(size_of(config, "intermediate_size", kMaxWidth, defaults.intermediate)),
      heads(size_of(config, "num_attention_heads", kMaxWidth, defaults.heads)),
      kv_heads(
          size_of(config, "num_key_value_heads", heads, defaults.kv_heads > 0 ? defaults.kv_heads : heads)),
      head_dim(size_of(config, "head_dim", kMaxHeadDim,
                       defaults.head_dim > 0 ? defaults.head_dim : hidden / heads)),
      context(size_of(config, "max_position_embeddings", kMaxContext, defaults.context)),
      epsilon(static_cast<float>(config.number_or("rms_norm_eps", defaults.epsilon))) {
  if (heads % kv_heads != 0)
    config.find("num_key_value_heads")
        .value_or(config)
        .fail("does not divide the number of heads", "correct the config");
}

ModelSpec LlamaLayout::model(const JsonView& config, bool tied_by_default) const {
  return {.hidden = hidden,
          .context = context,
          .embedding = prefix + "embed_tokens",
          .final_norm = NormSpec{prefix + "norm", hidden, epsilon, NormKind::Rms, norm_offset},
          // Embedding models are saved bare, under the name of the class that they were tuned from.
          .head = prefix.empty() ? HeadSpec{} : head_of(config, "ForCausalLM", tied_by_default),
          .layer_stem = prefix + "layers."};
}

SublayerSpec LlamaLayout::attention(size_t layer) const {
  return {.norm = norm(layer, "input_layernorm", hidden),
          .dense = PathSpec{
              .input = {hidden,
                        {{module(layer, "self_attn.q_proj"), heads * head_dim},
                         {module(layer, "self_attn.k_proj"), kv_heads * head_dim},
                         {module(layer, "self_attn.v_proj"), kv_heads * head_dim}}},
              .body = AttentionSpec{.heads = heads, .kv_heads = kv_heads, .head_dim = head_dim, .rope = 0},
              .output = {heads * head_dim, {{module(layer, "self_attn.o_proj"), hidden}}}}};
}

void LlamaLayout::add_head_norms(size_t layer, SublayerSpec& attention) const {
  heads_of(attention).query_norm = norm(layer, "self_attn.q_norm", head_dim);
  heads_of(attention).key_norm = norm(layer, "self_attn.k_norm", head_dim);
}

SublayerSpec LlamaLayout::mlp(size_t layer, Activation activation) const {
  return {.norm = norm(layer, "post_attention_layernorm", hidden),
          .dense = gated_mlp(layer, "mlp", intermediate, activation, {})};
}

SublayerSpec LlamaLayout::mixture(size_t layer, const Experts& experts) const {
  MixtureSpec mixture{{hidden, {{module(layer, experts.router), experts.count}}}, {}, experts.chosen};
  for (size_t i = 0; i < experts.count; ++i) {
    mixture.experts.push_back(gated_mlp(layer, fmt::format("{}.{}", experts.list, i), experts.width,
                                        experts.activation, experts.names));
  }
  return {.norm = norm(layer, "post_attention_layernorm", hidden), .mixture = std::move(mixture)};
}

LlamaLayout::Experts LlamaLayout::experts(const JsonView& config, size_t usual_count,
                                          std::string_view chosen_key, size_t usual_chosen, size_t width,
                                          Activation activation) const {
  const size_t count = size_of(config, config.has("num_experts") ? "num_experts" : "num_local_experts",
                               kMaxExperts / layers, usual_count);
  const size_t chosen = size_of(config, chosen_key, count, usual_chosen);
  if (chosen > count) config.fail("has fewer experts than a token takes", "correct the config");
  return {count, chosen, width, activation};
}

PathSpec LlamaLayout::gated_mlp(size_t layer, std::string_view name, size_t width, Activation activation,
                                const MlpNames& names) const {
  const auto part = [stem = module(layer, name) + '.'](std::string_view leaf, size_t outputs) {
    return LinearSpec::Part{stem + std::string(leaf), outputs};
  };
  return {.input = {hidden, {part(names.gate, width), part(names.up, width)}},
          .body = MlpSpec{activation, /*is_gated=*/true},
          .output = {width, {part(names.down, hidden)}}};
}

NormSpec LlamaLayout::norm(size_t layer, std::string_view name, size_t width) const {
  return {module(layer, name), width, epsilon, NormKind::Rms, norm_offset};
}

std::string LlamaLayout::module(size_t layer, std::string_view name) const {
  return fmt::format("{}layers.{}.{}", prefix, layer, name);
}

}  // namespace bitfold
