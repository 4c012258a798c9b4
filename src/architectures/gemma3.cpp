// Gemma 3's text model. Most layers see only a window, and have a RoPE of their own. Every sublayer has a
// norm on either side, and every norm stores its weights less one.
#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

constexpr size_t kFullRope = 0;
constexpr size_t kSlidingRope = 1;

/// transformers follows these for other families, but passes over them where RoPE differs by layer.
void refuse_ignored_keys(const JsonView& config, const JsonView& block) {
  const auto refuse = [](const JsonView& key, std::string_view fix) {
    refuse_unsupported(key, "is passed over by transformers for this architecture", fix);
  };
  if (block.has("type") && !block.has("rope_type")) refuse(block.at("type"), "name it rope_type");
  if (!block.boolean_or("truncate", true)) refuse(block.at("truncate"), "remove it");
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  if (config.has(kOriginal) && block.string_or("rope_type", "default") != "default")
    refuse(config.at(kOriginal), "move it into the block of RoPE");
}

/// transformers 5 writes a block for each type of layer. Earlier releases wrote two bases, and a
/// `rope_scaling` for the layers that see everything.
std::vector<Rope> read_ropes(const JsonView& config, const LlamaLayout& layout) {
  const JsonView empty = JsonView::parse("{}", config.origin());
  const JsonView blocks = config.find("rope_parameters").value_or(empty);
  for (const auto& [name, block] : blocks.members()) {
    if (name == "full_attention" || name == "sliding_attention") continue;
    refuse_unsupported(block, "is not under a type of layer",
                       "move it into full_attention or sliding_attention");
  }
  const auto theta_of = [&](const JsonView& block, std::string_view older_key, double fallback) {
    const std::optional<JsonView> given =
        block.has("rope_theta") ? block.find("rope_theta") : config.find(older_key);
    return given ? positive_number(*given) : fallback;
  };

  const JsonView full = blocks.find("full_attention").value_or(empty);
  const JsonView sliding = blocks.find("sliding_attention").value_or(empty);
  const JsonView scaling = config.find("rope_scaling").value_or(empty);
  if (!scaling.members().empty() && !blocks.members().empty()) {
    refuse_unsupported(scaling, "stands beside rope_parameters",
                       "move its keys into rope_parameters.full_attention");
  }
  for (const JsonView& block : {full, sliding, scaling}) refuse_ignored_keys(config, block);
  return {make_rope(config, scaling.members().empty() ? full : scaling, layout.head_dim, layout.context,
                    theta_of(full, "rope_theta", 1e6)),
          make_rope(config, sliding, layout.head_dim, layout.context,
                    theta_of(sliding, "rope_local_base_freq", 1e4))};
}

}  // namespace

ModelSpec describe_gemma3(const JsonView& config, const std::string& prefix) {
  refuse_if_set(config, "use_bidirectional_attention", "lets tokens see later ones");
  refuse_if_set(config, "attn_logit_softcapping", "caps the attention scores");
  refuse_if_set(config, "final_logit_softcapping", "caps the logits");

  LlamaLayout layout(config, prefix, {.context = 131072, .heads = 8, .head_dim = 256, .kv_heads = 4});
  layout.norm_offset = 1;
  ModelSpec model = layout.model(config, /*tied_by_default=*/true);
  model.embedding_scale = std::sqrt(static_cast<float>(layout.hidden));
  model.ropes = read_ropes(config, layout);
  model.context = model.ropes[kFullRope].context;

  const Activation activation = activation_of(config, "hidden_activation", "gelu_pytorch_tanh");
  const double score_divisor =
      config.has("query_pre_attn_scalar") ? positive_number(config.at("query_pre_attn_scalar")) : 256;
  const std::vector<bool> slides = layers_of_type(config, layout.layers, kSliding,
                                                  size_of(config, "sliding_window_pattern", kMaxLayers, 6));

  for (size_t layer = 0; layer < layout.layers; ++layer) {
    SublayerSpec attention = layout.attention(layer);
    layout.add_head_norms(layer, attention);
    set_biases(*attention.dense, config.boolean_or("attention_bias", false));
    attention.output_norm = layout.norm(layer, "post_attention_layernorm", layout.hidden);

    AttentionSpec& heads = heads_of(attention);
    heads.score_scale = static_cast<float>(1 / std::sqrt(score_divisor));
    if (slides[layer]) {
      heads.window = sliding_window_of(config);
      heads.rope = kSlidingRope;
    }

    SublayerSpec mlp = layout.mlp(layer, activation);
    mlp.norm = layout.norm(layer, "pre_feedforward_layernorm", layout.hidden);
    mlp.output_norm = layout.norm(layer, "post_feedforward_layernorm", layout.hidden);
    model.layers.push_back({std::move(attention), std::move(mlp)});
  }
  return model;
}

}  // namespace bitfold
