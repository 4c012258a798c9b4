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

void Block::apply(Floats hidden, Batch& batch) const {
  const VectorKernels& kernels = vector_kernels(runtime_.isa);
  const auto each_token = [&](FunctionRef<void(size_t)> body) {
    for_each_token(runtime_.pool, batch.size(), body);
  };

  each_token([&](size_t token) { attention_norm_.apply(hidden.row(token), batch.normed.row(token)); });
  qkv_->apply(batch.normed, batch.qkv);
  attention_.apply(batch);
  if (attention_sub_norm_) {
    each_token([&](size_t token) { attention_sub_norm_->apply(batch.attended.row(token)); });
  }
  output_->apply(batch.attended, batch.update);

  each_token([&](size_t token) {
    kernels.add(hidden.row(token), batch.update.row(token).data());
    mlp_norm_.apply(hidden.row(token), batch.normed.row(token));
  });
  gate_up_->apply(batch.normed, batch.gate_up);
  const Floats gate = batch.gate_up.view().slice_columns(0, down_->in_features());
  const Floats up = batch.gate_up.view().slice_columns(gate.columns, gate.columns);
  const auto apply_gate = activation_ == Activation::Silu ? kernels.silu_gate : kernels.squared_relu_gate;
  each_token([&](size_t token) {
    apply_gate(gate.row(token), up.row(token).data());
    if (mlp_sub_norm_) mlp_sub_norm_->apply(gate.row(token));
  });
  down_->apply(gate, batch.update);
  each_token([&](size_t token) { kernels.add(hidden.row(token), batch.update.row(token).data()); });
}

}  // namespace bitfold
