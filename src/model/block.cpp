#include "model/block.h"

namespace bitfold {

Block::Block(const DecoderConfig& config, size_t layer, const Weights& weights)
    : Block(config, layer, weights, config.prefix + "layers." + std::to_string(layer)) {}

Block::Block(const DecoderConfig& config, size_t layer, const Weights& weights, const std::string& module)
    : runtime_(weights.runtime()),
      activation_(config.activation),
      attention_norm_(weights, module + ".input_layernorm", config.hidden, config.norm_epsilon),
      attention_(config, layer, module + ".self_attn", weights),
      mlp_norm_(weights, module + ".post_attention_layernorm", config.hidden, config.norm_epsilon) {
  const std::string attention = module + ".self_attn.";
  const std::string mlp = module + ".mlp.";
  qkv_ = weights.linear({config.hidden,
                         {{attention + "q_proj", config.query_width()},
                          {attention + "k_proj", config.key_width()},
                          {attention + "v_proj", config.key_width()}},
                         config.qkv_bias});
  output_ =
      weights.linear({config.query_width(), {{attention + "o_proj", config.hidden}}, config.output_bias});
  gate_up_ =
      weights.linear({config.hidden,
                      {{mlp + "gate_proj", config.intermediate}, {mlp + "up_proj", config.intermediate}},
                      config.mlp_bias});
  down_ = weights.linear({config.intermediate, {{mlp + "down_proj", config.hidden}}, config.mlp_bias});
  if (config.sub_norms) {
    attention_sub_norm_.emplace(weights, attention + "attn_sub_norm", config.query_width(),
                                config.norm_epsilon);
    mlp_sub_norm_.emplace(weights, mlp + "ffn_sub_norm", config.intermediate, config.norm_epsilon);
  }
}

void Block::apply(Floats hidden, Batch& batch, size_t first_wanted) const {
  for_each_token(runtime_.pool, batch.size(),
                 [&](size_t token) { attention_norm_.apply(hidden.row(token), batch.normed.row(token)); });
  qkv_->apply(batch.normed, batch.qkv);
  attention_.apply(batch, first_wanted);
  if (first_wanted == batch.size()) return;

  const VectorKernels& kernels = vector_kernels(runtime_.isa);
  const size_t tokens = batch.size() - first_wanted;
  const auto each_token = [&](FunctionRef<void(size_t)> body) {
    for_each_token(runtime_.pool, tokens, body);
  };
  const auto wanted = [&](Floats rows) { return rows.slice_rows(first_wanted, tokens); };
  const Floats stream = wanted(hidden);
  const Floats attended = wanted(batch.attended);
  const Floats update = wanted(batch.update);
  const Floats normed = wanted(batch.normed);
  const Floats gate_up = wanted(batch.gate_up);

  if (attention_sub_norm_) each_token([&](size_t token) { attention_sub_norm_->apply(attended.row(token)); });
  output_->apply(attended, update);

  each_token([&](size_t token) {
    kernels.add(stream.row(token), update.row(token).data());
    mlp_norm_.apply(stream.row(token), normed.row(token));
  });
  gate_up_->apply(normed, gate_up);
  const Floats gate = gate_up.slice_columns(0, down_->in_features());
  const Floats up = gate_up.slice_columns(gate.columns, gate.columns);
  const auto apply_gate = activation_ == Activation::Silu ? kernels.silu_gate : kernels.squared_relu_gate;
  each_token([&](size_t token) {
    apply_gate(gate.row(token), up.row(token).data());
    if (mlp_sub_norm_) mlp_sub_norm_->apply(gate.row(token));
  });
  down_->apply(gate, update);
  each_token([&](size_t token) { kernels.add(stream.row(token), update.row(token).data()); });
}

}  // namespace bitfold
