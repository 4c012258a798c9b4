#include "architectures/families.h"

#include <fmt/core.h>

#include "architectures/config_reading.h"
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

}  // namespace

ModelSpec describe_config(const JsonView& config, Naming naming) {
  const Family& family = family_of(config);
  require_uniform_and_causal(config);
  return family.describe(config, naming == Naming::Prefixed ? std::string(family.prefix) : "");
}

bool describe_same_model(const JsonView& left, const JsonView& right) {
  const auto without_head = [](const JsonView& config) {
    ModelSpec spec = describe_config(config, Naming::Bare);
    spec.head = {};
    return spec;
  };
  return without_head(left) == without_head(right);
}

}  // namespace bitfold
