#include "containers/gguf/tensor_names.h"

#include <fmt/core.h>

namespace bitfold::gguf {
namespace {

struct Projection {
  const char* name;
  Role role;
};

class Namer {
 public:
  explicit Namer(bool interleaves_heads) : interleaves_heads_(interleaves_heads) {}

  void add_norm(const std::optional<NormSpec>& norm, const std::string& name) {
    if (!norm) return;
    modules.push_back({.module = norm->module,
                       .stem = scope + name,
                       .role = Role::Norm,
                       .layer = layer,
                       .shape = {norm->width},
                       .has_bias = norm->kind == NormKind::Layer,
                       .weight_offset = norm->weight_offset});
  }

  void add(const SublayerSpec& sublayer, const AttentionSpec& attention) {
    add_norm(sublayer.norm, "attn_norm");
    if (sublayer.input.parts.size() == 1) {
      add_linear(sublayer.input, {{"attn_qkv", Role::Qkv}});
    } else {
      add_linear(sublayer.input, {{"attn_q", Role::Query}, {"attn_k", Role::Key}, {"attn_v", Role::Value}});
      if (interleaves_heads_)
        modules.end()[-3].interleaved_head = modules.end()[-2].interleaved_head = attention.head_dim;
    }
    add_norm(attention.query_norm, "attn_q_norm");
    add_norm(attention.key_norm, "attn_k_norm");
    add_norm(sublayer.inner_norm, "attn_sub_norm");
    add_linear(sublayer.output, {{"attn_output", Role::AttentionOutput}});
    add_norm(sublayer.output_norm, "post_attention_norm");
  }

  void add(const SublayerSpec& sublayer, const MlpSpec& mlp) {
    add_norm(sublayer.norm, "ffn_norm");
    constexpr Projection kUp = {"ffn_up", Role::Up};
    add_linear(sublayer.input,
               mlp.is_gated ? std::vector<Projection>{{"ffn_gate", Role::Gate}, kUp} : std::vector{kUp});
    add_norm(sublayer.inner_norm, "ffn_sub_norm");
    add_linear(sublayer.output, {{"ffn_down", Role::Down}});
    add_norm(sublayer.output_norm, "post_ffw_norm");
  }

  std::vector<NamedModule> modules;
  std::string scope;
  size_t layer = 0;

 private:
  void add_linear(const LinearSpec& linear, const std::vector<Projection>& projections) {
    for (size_t i = 0; i < projections.size(); ++i) {
      const LinearSpec::Part& part = linear.parts.at(i);
      modules.push_back({part.module,
                         scope + projections[i].name,
                         projections[i].role,
                         layer,
                         {part.out_features, linear.in_features},
                         linear.requires_bias,
                         linear.transposed});
    }
  }

  bool interleaves_heads_;
};

}  // namespace

std::vector<NamedModule> name_modules(const ModelSpec& spec, bool interleaves_heads) {
  Namer namer(interleaves_heads);
  namer.modules.push_back({spec.embedding, "token_embd", Role::Embedding, 0, {0, spec.hidden}});
  if (spec.positions)
    namer.modules.push_back(
        {*spec.positions, "position_embd", Role::Positions, 0, {spec.context, spec.hidden}});
  for (; namer.layer < spec.layers.size(); ++namer.layer) {
    namer.scope = fmt::format("blk.{}.", namer.layer);
    for (const SublayerSpec& sublayer : spec.layers[namer.layer]) {
      std::visit([&](const auto& body) { namer.add(sublayer, body); }, sublayer.body);
    }
  }
  namer.scope.clear();
  namer.add_norm(spec.final_norm, "output_norm");
  namer.modules.push_back({HeadSpec::kModule, "output", Role::Head, 0, {0, spec.hidden}});
  return std::move(namer.modules);
}

}  // namespace bitfold::gguf
