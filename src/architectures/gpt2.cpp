// GPT-2: LayerNorm, learned positions, an MLP with no gate, and Conv1D modules, whose weights are transposed.
#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "architectures/families.h"

namespace bitfold {

ModelSpec describe_gpt2(const JsonView& config, const std::string& prefix) {
  refuse_if_set(config, "add_cross_attention", "makes the model attend to an encoder");
  // transformers also takes the names that later models use, and prefers them.
  const auto size = [&](std::string_view key, std::string_view later_key, size_t largest, size_t fallback) {
    return size_of(config, config.has(later_key) ? later_key : key, largest, fallback);
  };
  const size_t layers = size("n_layer", "num_hidden_layers", kMaxLayers, 12);
  const size_t hidden = size("n_embd", "hidden_size", kMaxWidth, 768);
  const size_t heads = size("n_head", "num_attention_heads", hidden, 12);
  if (hidden % heads != 0) config.fail("gives a width that its heads do not divide", "correct the config");
  const size_t intermediate = size_of(config, "n_inner", kMaxWidth, 4 * hidden);
  const Activation activation = activation_of(config, "activation_function", "gelu_new");
  const auto epsilon = static_cast<float>(config.number_or("layer_norm_epsilon", 1e-5));
  const size_t context = size("n_positions", "max_position_embeddings", kMaxContext, 1024);

  ModelSpec model{.hidden = hidden,
                  .context = context,
                  .embedding = prefix + "wte",
                  .positions = TableSpec{prefix + "wpe", context},
                  .final_norm = NormSpec{prefix + "ln_f", hidden, epsilon, NormKind::Layer},
                  .head = head_of(config, "LMHeadModel", /*tied_by_default=*/true),
                  .layer_stem = prefix + "h.",
                  .leftovers = {".attn.bias", ".attn.masked_bias"}};  // the causal mask

  for (size_t layer = 0; layer < layers; ++layer) {
    const auto module = [&](const char* name) {
      return fmt::format("{}{}.{}", model.layer_stem, layer, name);
    };
    const auto norm = [&](const char* name) {
      return NormSpec{module(name), hidden, epsilon, NormKind::Layer};
    };
    const auto conv1d = [&](const char* name, size_t inputs, size_t outputs) {
      return LinearSpec{inputs, {{module(name), outputs}}, /*requires_bias=*/true, /*transposed=*/true};
    };
    AttentionSpec attention{.heads = heads, .kv_heads = heads, .head_dim = hidden / heads};
    if (!config.boolean_or("scale_attn_weights", true)) attention.score_scale = 1;
    if (config.boolean_or("scale_attn_by_inverse_layer_idx", false))
      attention.score_scale /= static_cast<float>(layer + 1);

    model.layers.push_back({{.norm = norm("ln_1"),
                             .dense = PathSpec{.input = conv1d("attn.c_attn", hidden, 3 * hidden),
                                               .body = attention,
                                               .output = conv1d("attn.c_proj", hidden, hidden)}},
                            {.norm = norm("ln_2"),
                             .dense = PathSpec{.input = conv1d("mlp.c_fc", hidden, intermediate),
                                               .body = MlpSpec{activation, /*is_gated=*/false},
                                               .output = conv1d("mlp.c_proj", intermediate, hidden)}}});
  }
  return model;
}

}  // namespace bitfold
