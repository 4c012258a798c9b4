// BERT and the RoBERTas: encoders, with LayerNorm after each sum. Poolers and the heads of tasks are not run.
#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "architectures/families.h"
#include "base/unsupported.h"

namespace bitfold {

ModelSpec describe_bert(const JsonView& config, const std::string& prefix) {
  refuse_if_set(config, "is_decoder", "makes the model a decoder");
  refuse_if_set(config, "add_cross_attention", "makes the model attend to an encoder");
  if (config.string_or("position_embedding_type", "absolute") != "absolute")
    refuse_unsupported(config.at("position_embedding_type"), "is not absolute, as bitfold needs",
                       kStillCompresses);
  const size_t layers = size_of(config, "num_hidden_layers", kMaxLayers, 12);
  const size_t hidden = size_of(config, "hidden_size", kMaxWidth, 768);
  const size_t heads = size_of(config, "num_attention_heads", hidden, 12);
  if (hidden % heads != 0) config.fail("gives a width that its heads do not divide", "correct the config");
  const size_t intermediate = size_of(config, "intermediate_size", kMaxWidth, 3072);
  const size_t context = size_of(config, "max_position_embeddings", kMaxContext, 512);
  const Activation activation = activation_of(config, "hidden_act", "gelu");
  const auto epsilon = static_cast<float>(config.number_or("layer_norm_eps", 1e-12));
  const auto norm = [&](const std::string& stem) {
    return NormSpec{stem + "LayerNorm", hidden, epsilon, NormKind::Layer};
  };

  const std::string tables = prefix + "embeddings.";
  ModelSpec model{.hidden = hidden,
                  .context = context,
                  .embedding = tables + "word_embeddings",
                  .positions = TableSpec{tables + "position_embeddings", context},
                  .token_types = TableSpec{tables + "token_type_embeddings",
                                           size_of(config, "type_vocab_size", kMaxWidth, 2)},
                  .embedding_norm = norm(tables),
                  .layer_stem = prefix + "encoder.layer.",
                  .leftovers = {".position_ids", ".token_type_ids"},
                  .own_stems = {tables, prefix + "encoder."}};
  for (size_t layer = 0; layer < layers; ++layer) {
    const std::string stem = fmt::format("{}{}.", model.layer_stem, layer);
    const auto projection = [&](const char* name, size_t inputs, size_t outputs) {
      return LinearSpec{inputs, {{stem + name, outputs}}, /*requires_bias=*/true};
    };
    const std::string self = stem + "attention.self.";
    PathSpec attention{
        .input = {hidden, {{self + "query", hidden}, {self + "key", hidden}, {self + "value", hidden}}, true},
        .body =
            AttentionSpec{.heads = heads, .kv_heads = heads, .head_dim = hidden / heads, .is_causal = false},
        .output = projection("attention.output.dense", hidden, hidden)};
    PathSpec mlp{.input = projection("intermediate.dense", hidden, intermediate),
                 .body = MlpSpec{activation, /*is_gated=*/false},
                 .output = projection("output.dense", intermediate, hidden)};
    model.layers.push_back(
        {{.dense = std::move(attention), .residual_norm = norm(stem + "attention.output.")},
         {.dense = std::move(mlp), .residual_norm = norm(stem + "output.")}});
  }
  return model;
}

ModelSpec describe_roberta(const JsonView& config, const std::string& prefix) {
  ModelSpec model = describe_bert(config, prefix);
  const size_t padding = config.count_or("pad_token_id", 1);
  if (padding + 1 >= model.context) config.fail("has no positions after pad_token_id", "correct the config");
  model.unplaced_token = padding;
  model.context -= padding + 1;
  return model;
}

}  // namespace bitfold
