#include "architectures/config_reading.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/unsupported.h"

namespace bitfold {

size_t size_of(const JsonView& config, std::string_view key, size_t largest, size_t fallback) {
  if (fallback > 0 && !config.has(key)) return fallback;
  const JsonView value = config.at(key);
  if (value.count() == 0 || value.count() > largest) {
    value.fail(fmt::format("should be from 1 to {}", largest), "correct the config");
  }
  return value.count();
}

double positive_number(const JsonView& value) {
  if (!std::isfinite(value.number()) || value.number() <= 0) {
    value.fail("should be above zero", "correct the config");
  }
  return value.number();
}

Activation activation_of(const JsonView& config, std::string_view key, std::string_view fallback) {
  const std::string name = config.string_or(key, fallback);
  if (name == "silu" || name == "swish") return Activation::Silu;
  if (name == "relu2") return Activation::SquaredRelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") return Activation::TanhGelu;
  if (name == "gelu") return Activation::Gelu;
  refuse_unsupported(config.at(key), fmt::format("is {}, which bitfold cannot run", name),
                     "it runs silu, relu2, gelu and gelu_new, and can still compress this model");
}

void refuse_if_set(const JsonView& config, std::string_view key, std::string_view effect) {
  const std::optional<JsonView> value = config.find(key);
  if (!value || (value->is_boolean() && !value->boolean())) return;
  refuse_unsupported(*value, fmt::format("{}, which bitfold cannot run", effect), kStillCompresses);
}

HeadSpec head_of(const JsonView& config, std::string_view class_ending, bool tied_by_default) {
  const auto has_head = [&](const std::string& name) { return name.ends_with(class_ending); };
  if (config.has("architectures") && std::ranges::none_of(config.at("architectures").strings(), has_head))
    return {};
  return {.is_promised = true, .is_tied = config.boolean_or("tie_word_embeddings", tied_by_default)};
}

std::vector<bool> layers_of_type(const JsonView& config, size_t layers, std::string_view wanted) {
  const std::optional<JsonView> types = config.find("layer_types");
  if (!types) return {};
  std::vector<bool> are_wanted;
  for (const JsonView& type : types->items()) {
    are_wanted.push_back(type.string() == wanted);
    if (are_wanted.back() || type.string() == "full_attention") continue;
    refuse_unsupported(type, fmt::format("is {}, which bitfold cannot run", type.string()), kStillCompresses);
  }
  if (are_wanted.size() < layers) types->fail("is shorter than num_hidden_layers", "correct the config");
  are_wanted.resize(layers);
  return are_wanted;
}

std::vector<bool> layers_of_type(const JsonView& config, size_t layers, std::string_view wanted,
                                 size_t period) {
  std::vector<bool> are_wanted = layers_of_type(config, layers, wanted);
  while (are_wanted.size() < layers) are_wanted.push_back((are_wanted.size() + 1) % period != 0);
  return are_wanted;
}

size_t sliding_window_of(const JsonView& config, size_t fallback) {
  return size_of(config, "sliding_window", AttentionSpec::kNoWindow,
                 config.has_null("sliding_window") ? AttentionSpec::kNoWindow : fallback);
}

std::set<size_t> listed_layers(const JsonView& list) {
  std::set<size_t> layers;
  for (const JsonView& layer : list.items()) layers.insert(layer.count());
  return layers;
}

}  // namespace bitfold
