// Gemma 4's text model. Layers that see everything have wider heads than those with a window. The last layers
// may borrow their keys and values, each layer may have an embedding of its own, and experts may stand beside
// the MLP.
#include <algorithm>

#include "architectures/families.h"
#include "architectures/llama_layout.h"
#include "architectures/rope_config.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

constexpr std::string_view kUsualRopes = R"({
  "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6},
  "sliding_attention": {"rope_theta": 1e4}})";

class Gemma4 {
 public:
  Gemma4(const JsonView& config, const std::string& prefix)
      : config_(config),
        layout_(config, prefix, {.context = 131072, .heads = 8, .head_dim = 256, .kv_heads = 4}),
        activation_(activation_of(config, "hidden_activation", "gelu_pytorch_tanh")),
        slides_(layers_of_type(config, layout_.layers, kSliding, 6)),
        model_(layout_.model(config, /*tied_by_default=*/true)) {
    slides_.back() = false;
    const size_t borrowers = config.count_or("num_kv_shared_layers", 0);
    if (borrowers >= layout_.layers)
      config.at("num_kv_shared_layers").fail("leaves no layer with keys of its own", "correct the config");
    first_borrower_ = layout_.layers - borrowers;
  }

  ModelSpec describe() && {
    model_.embedding_scale = std::sqrt(static_cast<float>(layout_.hidden));
    if (config_.has("final_logit_softcapping"))
      model_.head.cap = static_cast<float>(positive_number(config_.at("final_logit_softcapping")));
    add_layer_embeddings();
    for (size_t layer = 0; layer < layout_.layers; ++layer) {
      LayerSpec sublayers = {attention(layer), feed_forward(layer)};
      if (model_.layer_embeddings) sublayers.push_back(layer_embedding(layer));
      sublayers.back().residual_scale = {layout_.module(layer, "layer_scalar"), {1}};
      model_.layers.push_back(std::move(sublayers));
    }
    add_ropes();
    return std::move(model_);
  }

 private:
  static constexpr size_t kFullRope = 0;
  static constexpr size_t kSlidingRope = 1;

  bool values_are_keys(size_t layer) const {
    return !slides_[layer] && config_.boolean_or("attention_k_eq_v", false);
  }

  /// Published configs have keys for the layers that see everything. transformers saves a list of exceptions.
  LlamaLayout layout_of(size_t layer) const {
    LlamaLayout own = layout_;
    const auto read = [&](const JsonView& scope, const char* dim_key, size_t usual_dim,
                          const char* heads_key) {
      own.head_dim = size_of(scope, dim_key, kMaxHeadDim, usual_dim);
      if (heads_key != nullptr) own.kv_heads = size_of(scope, heads_key, own.heads, own.kv_heads);
      if (own.heads % own.kv_heads != 0)
        scope.fail("has heads that its key heads do not divide", "correct the config");
    };
    if (!config_.has("per_layer_config")) {
      if (!slides_[layer])
        read(config_, "global_head_dim", 512,
             values_are_keys(layer) ? "num_global_key_value_heads" : nullptr);
      return own;
    }
    for (const auto& [index, exceptions] : config_.at("per_layer_config").members()) {
      if (parse_integer(index) != static_cast<int64_t>(layer)) continue;
      for (const auto& [key, value] : exceptions.members()) {
        if (key != "head_dim" && key != "num_key_value_heads")
          refuse_unsupported(value, "differs by layer, which bitfold cannot run", kStillCompresses);
      }
      read(exceptions, "head_dim", own.head_dim, "num_key_value_heads");
    }
    return own;
  }

  void add_ropes() {
    const JsonView blocks =
        config_.find("rope_parameters").value_or(JsonView::parse(kUsualRopes, config_.origin()));
    for (const bool slides : {false, true}) {
      std::set<size_t> widths;
      for (size_t layer = 0; layer < layout_.layers; ++layer) {
        if (slides_[layer] == slides) widths.insert(heads_of(model_.layers[layer].front()).head_dim);
      }
      if (widths.empty()) continue;
      if (widths.size() > 1)
        refuse_unsupported(config_.at("per_layer_config"), "gives one type of layer two widths of head",
                           kStillCompresses);
      const JsonView block = blocks.at(slides ? kSliding : "full_attention");
      model_.ropes.push_back(make_rope(config_, block, *widths.begin(), layout_.context,
                                       positive_number(block.at("rope_theta"))));
    }
    model_.context = model_.ropes[kFullRope].context;
  }

  void add_layer_embeddings() {
    constexpr std::string_view kKey = "hidden_size_per_layer_input";
    if (config_.has_null(kKey) || config_.count_or(kKey, 1) == 0) return;
    const size_t width = size_of(config_, kKey, kMaxWidth / layout_.layers, 256);
    const std::string& prefix = layout_.prefix;
    model_.carried = layout_.layers * width;
    model_.layer_embeddings = {prefix + "embed_tokens_per_layer",
                               width,
                               {layout_.hidden, {{prefix + "per_layer_model_projection", model_.carried}}},
                               {prefix + "per_layer_projection_norm", width, layout_.epsilon}};
  }

  SublayerSpec attention(size_t layer) {
    const LlamaLayout own = layout_of(layer);
    SublayerSpec sublayer = own.attention(layer);
    own.add_head_norms(layer, sublayer);
    set_biases(*sublayer.dense, config_.boolean_or("attention_bias", false));
    sublayer.output_norm = own.norm(layer, "post_attention_layernorm", own.hidden);
    AttentionSpec& heads = heads_of(sublayer);
    heads.score_scale = 1;
    if (slides_[layer]) {
      heads.window = sliding_window_of(config_, 512);
      heads.rope = kSlidingRope;
    }
    if (layer >= first_borrower_) {
      borrow(layer, sublayer);
      return sublayer;
    }
    heads.value_norm = {"", own.head_dim, own.epsilon};
    heads.values_are_keys = values_are_keys(layer);
    if (heads.values_are_keys) sublayer.dense->input.parts.pop_back();
    return sublayer;
  }

  /// From the last layer of the same type that has its own.
  void borrow(size_t layer, SublayerSpec& sublayer) {
    size_t after_lender = first_borrower_;
    while (after_lender > 0 && slides_[after_lender - 1] != slides_[layer]) --after_lender;
    AttentionSpec& heads = heads_of(sublayer);
    AttentionSpec* lender = after_lender > 0 ? &heads_of(model_.layers[after_lender - 1].front()) : nullptr;
    if (lender == nullptr || lender->kv_heads != heads.kv_heads || lender->head_dim != heads.head_dim)
      config_.at("num_kv_shared_layers")
          .fail("leaves a layer with none like it to borrow from", "correct the config");
    if (!lender->lends_at) {
      lender->lends_at = model_.state_width();
      model_.carried += 2 * heads.kv_heads * heads.head_dim;
    }
    heads.borrows_at = lender->lends_at;
    heads.key_norm.reset();
    sublayer.dense->input.parts.resize(1);
    for (const char* unused : {"k_proj", "v_proj", "k_norm"})
      model_.leftovers.push_back(layout_.module(layer, "self_attn.") + unused + ".weight");
  }

  SublayerSpec feed_forward(size_t layer) const {
    const auto norm = [&](const char* name) { return layout_.norm(layer, name, layout_.hidden); };
    const bool is_wide = layer >= first_borrower_ && config_.boolean_or("use_double_wide_mlp", false);
    SublayerSpec sublayer{
        .norm = norm("pre_feedforward_layernorm"),
        .dense = layout_.gated_mlp(layer, "mlp", layout_.intermediate * (is_wide ? 2 : 1), activation_, {}),
        .output_norm = norm("post_feedforward_layernorm")};
    if (!config_.boolean_or("enable_moe_block", false)) return sublayer;

    LlamaLayout::Experts experts = layout_.experts(
        config_, 0, "top_k_experts", 0, size_of(config_, "moe_intermediate_size", kMaxWidth), activation_);
    experts.router = "router.proj";
    experts.list = "experts";
    sublayer.mixture = layout_.mixture(layer, experts).mixture;
    sublayer.mixture->scales = {layout_.module(layer, "router.per_expert_scale"), {experts.count}};
    NormSpec router = norm("router");
    router.weight_suffix = ".scale";
    router.weight_scale = 1 / std::sqrt(static_cast<float>(layout_.hidden));
    sublayer.mixture->norms = {router, norm("pre_feedforward_layernorm_2"),
                               norm("post_feedforward_layernorm_2"), norm("post_feedforward_layernorm_1")};
    return sublayer;
  }

  SublayerSpec layer_embedding(size_t layer) const {
    const size_t hidden = layout_.hidden;
    const size_t width = model_.layer_embeddings->width;
    return {.dense = PathSpec{.input = {hidden, {{layout_.module(layer, "per_layer_input_gate"), width}}},
                              .body = LayerEmbeddingSpec{activation_, hidden + layer * width},
                              .output = {width, {{layout_.module(layer, "per_layer_projection"), hidden}}}},
            .output_norm = layout_.norm(layer, "post_per_layer_input_norm", hidden)};
  }

  const JsonView& config_;
  LlamaLayout layout_;
  Activation activation_;
  std::vector<bool> slides_;
  size_t first_borrower_;
  ModelSpec model_;
};

}  // namespace

ModelSpec describe_gemma4(const JsonView& config, const std::string& prefix) {
  if (config.string_or("use_bidirectional_attention", "vision") != "vision")
    refuse_if_set(config, "use_bidirectional_attention", "lets tokens see later ones");
  return Gemma4(config, prefix).describe();
}

}  // namespace bitfold
