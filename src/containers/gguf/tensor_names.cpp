#include "containers/gguf/tensor_names.h"

#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include <fmt/core.h>

namespace bitfold::gguf {
namespace {

/// Each head's two halves take turns.
Order interleaved(size_t rows, size_t head) {
  Order order(rows);
  for (size_t row = 0; row < rows; ++row) {
    const size_t within = row % head;
    order[row] = static_cast<uint32_t>(row - within + within % (head / 2) * 2 + within / (head / 2));
  }
  return order;
}

/// transformers keeps together the value heads that share a key head. llama.cpp has the first of each, then
/// the second of each, and so on. They are `width` wide, and come after `before` other rows.
Order tiled(const DeltaRuleSpec& rule, size_t width, size_t before = 0) {
  const size_t group = rule.value_heads / rule.key_heads;
  if (group == 1 || rule.key_heads == 1) return {};
  Order order(before + rule.value_heads * width);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 0; i < rule.value_heads * width; ++i) {
    const size_t head = i / width;
    order[before + i] =
        static_cast<uint32_t>(before + (head % group * rule.key_heads + head / group) * width + i % width);
  }
  return order;
}

struct Projection {
  std::string name;
  Role role = Role::Other;
  Order rows{};
  Order columns{};
};

class Namer {
 public:
  Namer(const Architecture& architecture, FunctionRef<bool(const std::string&)> has)
      : architecture_(architecture), has_(has) {}

  Names name(const ModelSpec& spec) && {
    add_start(spec);
    for (; layer_ < spec.layers.size(); ++layer_) {
      scope_ = fmt::format("blk.{}.", layer_);
      for (const SublayerSpec& sublayer : spec.layers[layer_]) add(sublayer);
    }
    scope_.clear();
    add_norm(spec.final_norm, architecture_.final_norm);
    if (spec.is_causal()) add_table(spec.head.module, "output", Role::Head, spec.hidden);
    for (NamedModule& matrix : names_.matrices) matrix.place.shape = shapes_.at(matrix.place.tensor);
    for (NamedArray& array : names_.arrays) array.place.shape = shapes_.at(array.place.tensor);
    return std::move(names_);
  }

 private:
  void add_start(const ModelSpec& spec) {
    add_table(spec.embedding, "token_embd", Role::Embedding, spec.hidden);
    if (const auto& table = spec.positions) {
      add_array({table->module + ".weight", {table->rows, spec.hidden}}, "position_embd.weight")
          .dropped_rows = table->rows - spec.context;
      shapes_.at("position_embd.weight").front() = spec.context;
    }
    if (const auto& table = spec.token_types)
      add_array({table->module + ".weight", {table->rows, spec.hidden}}, "token_types.weight");
    add_norm(spec.embedding_norm, "token_embd_norm");
    if (const auto& own = spec.layer_embeddings) {
      add_table(own->table, "per_layer_token_embd", Role::LayerEmbedding, own->columns());
      add_linear(own->projection, {{"per_layer_model_proj", Role::Steps}});
      add_norm(own->norm, "per_layer_proj_norm");
    }
  }

  void add(const SublayerSpec& sublayer) {
    if (sublayer.mixture) {
      add_mixture(sublayer, *sublayer.mixture);
    } else {
      std::visit([&](const auto& body) { add(sublayer, *sublayer.dense, body); }, sublayer.dense->body);
    }
    if (sublayer.residual_scale) add_array(*sublayer.residual_scale, "layer_output_scale.weight");
  }

  void add(const SublayerSpec& sublayer, const PathSpec& path, const AttentionSpec& attention) {
    add_norm(sublayer.norm, "attn_norm");
    const std::vector<LinearSpec::Part>& parts = path.input.parts;
    const auto heads = [&](size_t part) {
      const bool moves = architecture_.interleaves_heads && part < parts.size();
      return moves ? interleaved(parts[part].out_features, attention.head_dim) : Order{};
    };
    if (parts.size() == 1 && !attention.borrows_at) {
      add_linear(path.input, {{"attn_qkv", Role::Qkv}});
    } else {
      add_linear(path.input, {{either("attn_qkv", "attn_q"), Role::Query, heads(0)},
                              {either("attn_qkv", "attn_k"), Role::Key, heads(1)},
                              {either("attn_qkv", "attn_v"), Role::Value}});
    }
    add_norm(attention.query_norm, "attn_q_norm");
    add_norm(attention.key_norm, "attn_k_norm");
    if (attention.sinks) add_array(*attention.sinks, "attn_sinks.weight");
    add_norm(path.inner_norm, "attn_sub_norm");
    add_linear(path.output, {{"attn_output", Role::AttentionOutput}});
    add_norm(sublayer.output_norm, "post_attention_norm");
    add_norm(sublayer.residual_norm, "attn_output_norm");
  }

  void add(const SublayerSpec& sublayer, const PathSpec& path, const MlpSpec& /*mlp*/) {
    add_norm(sublayer.norm, architecture_.mlp_norm);
    add_mlp(path, "");
    add_norm(path.inner_norm, "ffn_sub_norm");
    add_norm(sublayer.output_norm, "post_ffw_norm");
    add_norm(sublayer.residual_norm, "layer_output_norm");
  }

  void add(const SublayerSpec& sublayer, const PathSpec& path, const DeltaRuleSpec& rule) {
    const Order channels = tiled(rule, rule.value_dim, 2 * rule.key_heads * rule.key_dim);
    const Order values = tiled(rule, rule.value_dim);
    const Order heads = tiled(rule, 1);
    add_norm(sublayer.norm, "attn_norm");
    add_linear(path.input, {{either("attn_qkv_gate", "attn_qkv"), Role::Qkv, channels},
                            {either("attn_qkv_gate", "attn_gate"), Role::Other, values},
                            {either("ssm_beta_alpha", "ssm_beta"), Role::Steps, heads},
                            {either("ssm_beta_alpha", "ssm_alpha"), Role::Steps, heads}});
    add_array(rule.convolution.weight(), "ssm_conv1d.weight", channels);
    add_array(rule.log_rates, "ssm_a", heads).is_log_rate = true;
    add_array(rule.step_biases, "ssm_dt.bias", heads);
    add_norm(rule.head_norm, "ssm_norm");
    add_linear(path.output, {{"ssm_out", Role::Other, {}, values}});
  }

  void add(const SublayerSpec& sublayer, const PathSpec& path, const ShortConvolutionSpec& gated) {
    add_norm(sublayer.norm, "attn_norm");
    add_linear(path.input, {{"shortconv.in_proj"}});
    add_array(gated.convolution.weight(), "shortconv.conv.weight");
    add_linear(path.output, {{"shortconv.out_proj"}});
  }

  void add(const SublayerSpec& sublayer, const PathSpec& path, const LayerEmbeddingSpec& /*embedding*/) {
    add_linear(path.input, {{"inp_gate"}});
    add_linear(path.output, {{"proj"}});
    add_norm(sublayer.output_norm, "post_norm");
  }

  void add_mixture(const SublayerSpec& sublayer, const MixtureSpec& mixture) {
    add_norm(sublayer.norm, architecture_.mlp_norm);
    const LinearSpec& router = mixture.router;
    for (size_t i = 0; i < router.parts.size(); ++i) {
      const auto& [module, outputs] = router.parts[i];
      add_array({module + ".weight", {outputs, router.in_features}},
                i == 0 ? "ffn_gate_inp.weight" : "ffn_gate_inp_shexp.weight");
      if (router.requires_bias) add_array({module + ".bias", {outputs}}, "ffn_gate_inp.bias");
    }
    if (sublayer.dense) add_mlp(*sublayer.dense, router.parts.size() > 1 ? "_shexp" : "");
    const size_t first_matrix = names_.matrices.size();
    const size_t first_array = names_.arrays.size();
    for (const PathSpec& expert : mixture.experts) add_mlp(expert, "_exps");
    std::set<std::string> stacks;
    for (const NamedModule& matrix : std::span(names_.matrices).subspan(first_matrix))
      stacks.insert(matrix.place.tensor);
    for (const NamedArray& array : std::span(names_.arrays).subspan(first_array))
      stacks.insert(array.place.tensor);
    for (const std::string& stack : stacks) {
      Shape& shape = shapes_.at(stack);
      shape.front() /= mixture.experts.size();
      shape.insert(shape.begin(), mixture.experts.size());
    }
    if (mixture.scales) add_array(*mixture.scales, "ffn_down_exps.scale");
    if (mixture.norms) {
      add_array(mixture.norms->router.weight(), "ffn_gate_inp.scale");
      add_norm(mixture.norms->input, "pre_ffw_norm_2");
      add_norm(mixture.norms->output, "post_ffw_norm_2");
      add_norm(mixture.norms->dense_output, "post_ffw_norm_1");
    }
    add_norm(sublayer.output_norm, "post_ffw_norm");
  }

  void add_mlp(const PathSpec& path, const std::string& ending) {
    const std::string both = "ffn_gate_up" + ending;
    const Projection up{either(both, "ffn_up" + ending), Role::Up};
    add_linear(path.input, path.input.parts.size() == 1
                               ? std::vector{up}
                               : std::vector{Projection{either(both, "ffn_gate" + ending), Role::Gate}, up});
    add_linear(path.output, {{"ffn_down" + ending, Role::Down}});
  }

  std::string either(const std::string& fused, const std::string& own) const {
    return has_(scope_ + fused + ".weight") ? fused : own;
  }

  /// Appends the rows of `shape` to a tensor.
  Place place(const std::string& name, const Shape& shape, Order rows) {
    const auto [entry, is_new] = shapes_.emplace(scope_ + name, shape);
    const size_t first_row =
        is_new ? 0 : std::exchange(entry->second.front(), entry->second.front() + shape.front());
    return {entry->first, {}, first_row, std::move(rows)};
  }

  void add_table(const std::string& module, const std::string& name, Role role, size_t columns) {
    names_.matrices.push_back({module, role, 0, {0, columns}, place(name + ".weight", {0, columns}, {})});
  }

  void add_linear(const LinearSpec& linear, const std::vector<Projection>& projections) {
    for (size_t i = 0; i < linear.parts.size(); ++i) {
      const auto& [module, outputs] = linear.parts[i];
      const auto& [name, role, rows, columns] = projections.at(i);
      const Shape shape = {outputs, linear.in_features};
      names_.matrices.push_back(
          {module, role, layer_, shape, place(name + ".weight", shape, rows), columns, linear.transposed});
      if (linear.requires_bias) add_array({module + ".bias", {outputs}}, name + ".bias", rows);
    }
  }

  NamedArray& add_array(const ArraySpec& spec, const std::string& name, const Order& rows = {}) {
    const Shape shape = spec.shape.size() == 3 ? Shape{spec.shape.front(), spec.shape.back()} : spec.shape;
    return names_.arrays.emplace_back(NamedArray{spec, place(name, shape, rows)});
  }

  void add_norm(const std::optional<NormSpec>& norm, std::string_view name) {
    if (!norm) return;
    add_array(norm->weight(), std::string(name) + ".weight").offset = norm->weight_offset;
    if (norm->kind == NormKind::Layer) add_array(norm->bias(), std::string(name) + ".bias");
  }

  const Architecture& architecture_;
  FunctionRef<bool(const std::string&)> has_;
  Names names_;
  std::map<std::string, Shape> shapes_;
  std::string scope_;
  size_t layer_ = 0;
};

}  // namespace

std::vector<float> NamedArray::to_stored(std::span<const float> values) const {
  const size_t width = row_elements();
  std::vector<float> stored(stored_elements());
  for (size_t i = 0; i < stored.size(); ++i) {
    const float value = values[dropped_rows * width + i];
    stored[place.stored_row(i / width) * width + i % width] = is_log_rate ? -std::exp(value) : value + offset;
  }
  return stored;
}

std::vector<float> NamedArray::from_stored(std::span<const float> stored) const {
  const size_t width = row_elements();
  std::vector<float> values(stored.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const float value = stored[place.stored_row(i / width) * width + i % width];
    values[i] = is_log_rate ? std::log(-value) : value - offset;
  }
  return values;
}

Names name_tensors(const ModelSpec& spec, const Architecture& architecture,
                   FunctionRef<bool(const std::string&)> has) {
  return Namer(architecture, has).name(spec);
}

}  // namespace bitfold::gguf
