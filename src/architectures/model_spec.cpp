#include "architectures/model_spec.h"

#include <algorithm>

namespace bitfold {
namespace {

// Each of these takes a spec that may be const.

void visit_paths(auto& sublayer, const auto& visit) {
  if (sublayer.dense) visit(*sublayer.dense);
  if (sublayer.mixture) std::ranges::for_each(sublayer.mixture->experts, visit);
}

void visit_own_linears(auto& sublayer, const auto& visit) {
  if (sublayer.mixture) visit(sublayer.mixture->router);
  visit_paths(sublayer, [&](auto& path) {
    visit(path.input);
    visit(path.output);
  });
}

void visit_linears(auto& model, const auto& visit) {
  if (model.layer_embeddings) visit(model.layer_embeddings->projection);
  for (auto& layer : model.layers) {
    for (auto& sublayer : layer) visit_own_linears(sublayer, visit);
  }
}

void visit_norms(auto& model, const auto& visit) {
  const auto visit_any = [&](auto&... norms) { ((norms ? visit(*norms) : void()), ...); };
  visit_any(model.embedding_norm);
  if (model.layer_embeddings) visit(model.layer_embeddings->norm);
  for (auto& layer : model.layers) {
    for (auto& sublayer : layer) {
      visit_any(sublayer.norm);
      visit_paths(sublayer, [&](auto& path) {
        if (auto* heads = std::get_if<AttentionSpec>(&path.body))
          visit_any(heads->query_norm, heads->key_norm, heads->value_norm);
        if (auto* rule = std::get_if<DeltaRuleSpec>(&path.body)) visit(rule->head_norm);
        visit_any(path.inner_norm);
      });
      if (sublayer.mixture && sublayer.mixture->norms) {
        auto& norms = *sublayer.mixture->norms;
        for (auto* norm : {&norms.router, &norms.input, &norms.output, &norms.dense_output}) visit(*norm);
      }
      visit_any(sublayer.output_norm, sublayer.residual_norm);
    }
  }
  visit_any(model.final_norm);
}

void add_arrays(const SublayerSpec& sublayer, std::vector<ArraySpec>& all) {
  const auto add = [&](const std::optional<ArraySpec>& array) {
    if (array) all.push_back(*array);
  };
  if (const auto* attention = sublayer.body<AttentionSpec>()) add(attention->sinks);
  if (const auto* rule = sublayer.body<DeltaRuleSpec>())
    all.insert(all.end(), {rule->convolution.weight(), rule->log_rates, rule->step_biases});
  if (const auto* gated = sublayer.body<ShortConvolutionSpec>()) {
    add(gated->convolution.weight());
    if (gated->convolution.has_bias) add(gated->convolution.bias());
  }
  if (sublayer.mixture) add(sublayer.mixture->scales);
  add(sublayer.residual_scale);
}

}  // namespace

std::vector<const PathSpec*> SublayerSpec::paths() const {
  std::vector<const PathSpec*> all;
  visit_paths(*this, [&](const PathSpec& path) { all.push_back(&path); });
  return all;
}

std::vector<const LinearSpec*> SublayerSpec::linears() const {
  std::vector<const LinearSpec*> all;
  visit_own_linears(*this, [&](const LinearSpec& linear) { all.push_back(&linear); });
  return all;
}

bool ModelSpec::is_causal() const {
  const auto* attention = layers.front().front().body<AttentionSpec>();
  return attention == nullptr || attention->is_causal;
}

bool ModelSpec::ignores(std::string_view tensor) const {
  const auto starts_it = [&](const std::string& stem) { return tensor.starts_with(stem); };
  const auto ends_it = [&](const std::string& ending) { return tensor.ends_with(ending); };
  return std::ranges::any_of(leftovers, ends_it) ||
         (!own_stems.empty() && std::ranges::none_of(own_stems, starts_it));
}

std::vector<const LinearSpec*> ModelSpec::linears() const {
  std::vector<const LinearSpec*> all;
  visit_linears(*this, [&](const LinearSpec& linear) { all.push_back(&linear); });
  return all;
}

std::vector<const NormSpec*> ModelSpec::norms() const {
  std::vector<const NormSpec*> all;
  visit_norms(*this, [&](const NormSpec& norm) { all.push_back(&norm); });
  return all;
}

std::vector<ArraySpec> ModelSpec::arrays() const {
  std::vector<ArraySpec> all;
  for (const NormSpec* norm : norms()) {
    if (!norm->module.empty()) all.push_back(norm->weight());
    if (norm->kind == NormKind::Layer) all.push_back(norm->bias());
  }
  for (const LayerSpec& layer : layers) {
    for (const SublayerSpec& sublayer : layer) add_arrays(sublayer, all);
  }
  return all;
}

void ModelSpec::edit_linears(FunctionRef<void(LinearSpec&)> edit) { visit_linears(*this, edit); }

void ModelSpec::edit_norms(FunctionRef<void(NormSpec&)> edit) { visit_norms(*this, edit); }

}  // namespace bitfold
