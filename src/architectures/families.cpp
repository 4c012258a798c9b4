#include "architectures/families.h"

#include <algorithm>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

const MultimodalFamily* find_multimodal(const JsonView& config) {
  const auto* family = std::ranges::find(kMultimodalFamilies, config.string_or("model_type", ""),
                                         &MultimodalFamily::model_type);
  return family != kMultimodalFamilies.end() && config.has("text_config") ? family : nullptr;
}

const Family& family_of(const JsonView& config) {
  const std::string type = text_type_of(config);
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known.emplace_back(family.model_type);
  }
  const std::string classes =
      config.has("architectures") ? fmt::format(" ({})", join(config.at("architectures").strings())) : "";
  throw Unsupported(config.origin(), fmt::format("bitfold cannot run the architecture {}{}", type, classes),
                    fmt::format("it runs {}. It can still compress, inspect and export this model, and "
                                "`bitfold.torch` runs the result in Python",
                                join(known)));
}

void require_uniform_and_causal(const JsonView& config, const Family& family) {
  if (!config.boolean_or("is_causal", true)) {
    refuse_unsupported(config.at("is_causal"), "is false, and bitfold runs only causal attention",
                       kStillCompresses);
  }
  if (family.describe == describe_gemma4) return;
  if (const auto overrides = config.find("per_layer_config"); overrides && !overrides->members().empty()) {
    refuse_unsupported(*overrides, "makes layers differ, which bitfold cannot run", kStillCompresses);
  }
}

}  // namespace

JsonView text_config_of(const JsonView& config) {
  return find_multimodal(config) != nullptr ? config.at("text_config") : config;
}

std::string text_type_of(const JsonView& config) {
  if (const MultimodalFamily* family = find_multimodal(config))
    return text_config_of(config).string_or("model_type", family->text_type);
  return config.string_or("model_type", config.string_or("_class_name", "unnamed"));
}

ModelSpec describe_config(const JsonView& config, Naming naming) {
  return describe_config(config, naming == Naming::Prefixed ? std::string(family_of(config).prefix) : "");
}

ModelSpec describe_config(const JsonView& config, const std::string& prefix) {
  const Family& family = family_of(config);
  const JsonView text = text_config_of(config);
  require_uniform_and_causal(text, family);
  ModelSpec model = family.describe(text, prefix);
  const MultimodalFamily* whole = find_multimodal(config);
  if (whole == nullptr) return model;

  const bool is_tied = text.boolean_or("tie_word_embeddings", whole->is_tied_by_default);
  const HeadSpec head = head_of(config, "ForConditionalGeneration", is_tied);
  model.head.is_promised = head.is_promised;
  model.head.is_tied = head.is_tied;
  if (prefix == "language_model.model.") model.head.module = "language_model.lm_head";
  model.own_stems = {prefix, model.head.module};
  model.is_multimodal = true;
  return model;
}

bool describe_same_model(const JsonView& left, const JsonView& right) {
  const auto without_head = [](const JsonView& config) {
    ModelSpec spec = describe_config(config, Naming::Bare);
    spec.head = {.cap = spec.head.cap};
    return spec;
  };
  return without_head(left) == without_head(right);
}

}  // namespace bitfold
