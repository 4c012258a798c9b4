#include "architectures/describe.h"

#include <algorithm>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "architectures/families.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

const Family& family_of(const JsonView& config) {
  const std::string type = config.string_or("model_type", config.string_or("_class_name", "unnamed"));
  std::vector<std::string> known;
  for (const Family& family : kFamilies) {
    if (family.model_type == type) return family;
    known.emplace_back(family.model_type);
  }
  const std::string classes =
      config.has("architectures") ? fmt::format(" ({})", join(config.at("architectures").strings())) : "";
  throw Unsupported(
      config.origin(), fmt::format("bitfold cannot run the architecture {}{}", type, classes),
      fmt::format("it runs {}, and can still compress, inspect and export this model", join(known)));
}

void require_uniform_and_causal(const JsonView& config) {
  if (!config.boolean_or("is_causal", true)) {
    refuse_unsupported(config.at("is_causal"), "is false, and bitfold runs only causal attention",
                       kStillCompresses);
  }
  if (const auto overrides = config.find("per_layer_config"); overrides && !overrides->members().empty()) {
    refuse_unsupported(*overrides, "makes layers differ, which bitfold cannot run", kStillCompresses);
  }
}

size_t count_stored_layers(const Checkpoint& checkpoint, const std::string& stem) {
  size_t count = 0;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.starts_with(stem)) continue;
    const auto index = parse_integer(split(std::string_view(tensor.name).substr(stem.size()), '.').front());
    if (index >= 0) count = std::max(count, static_cast<size_t>(*index) + 1);
  }
  return count;
}

/// transformers would drop such a bias, and whoever stored it meant it to be used.
void refuse_unasked_biases(const Checkpoint& checkpoint, const ModelSpec& spec) {
  const auto refuse = [&](const std::string& module) {
    if (checkpoint.find(module + ".bias") == nullptr) return;
    throw Unsupported(checkpoint.config()->origin(),
                      fmt::format("it gives {0} no bias, but the weights have {0}.bias", module),
                      "set attention_bias or mlp_bias if the architecture has them, or remove the tensor");
  };
  refuse(HeadSpec::kModule);
  for (const LinearSpec* linear : spec.linears()) {
    if (linear->requires_bias) continue;
    for (const LinearSpec::Part& part : linear->parts) refuse(part.module);
  }
}

}  // namespace

ModelSpec describe_model(const Checkpoint& checkpoint) {
  if (!checkpoint.config()) {
    throw Error((checkpoint.folder() / "config.json").string(), "it is missing, and running a model needs it",
                "copy it from the original model");
  }
  const JsonView& config = *checkpoint.config();
  const Family& family = family_of(config);
  require_uniform_and_causal(config);

  ModelSpec spec = family.describe(config, "");
  spec.is_bare = checkpoint.find(spec.embedding + ".weight") != nullptr;
  if (!spec.is_bare) spec = family.describe(config, std::string(family.prefix));
  spec.stored_layers = count_stored_layers(checkpoint, spec.layer_stem);
  refuse_unasked_biases(checkpoint, spec);
  return spec;
}

bool describe_same_model(const JsonView& left, const JsonView& right) {
  const auto without_head = [](const JsonView& config) {
    ModelSpec spec = family_of(config).describe(config, "");
    spec.head = {};
    return spec;
  };
  return without_head(left) == without_head(right);
}

void warn_of_unused_layers(const ModelSpec& spec, std::string_view model, Reporter& reporter) {
  if (spec.stored_layers <= spec.layers.size()) return;
  reporter.warn(
      fmt::format("{} has weights for {} layers, but its num_hidden_layers is {}; the rest are not run",
                  model, spec.stored_layers, spec.layers.size()));
}

}  // namespace bitfold
