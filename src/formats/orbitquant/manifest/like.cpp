#include "formats/orbitquant/manifest/like.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/loaded_names.h"
#include "formats/module_names.h"
#include "formats/orbitquant/manifest/manifest.h"

namespace bitfold::orbitquant {
namespace {

/// Upstream's loader takes widths from the config alone, so no others can be written.
void require_derived_widths(const Manifest& manifest, const Checkpoint& source, const std::string& origin) {
  std::vector<PackedModule> derived = manifest.modules;
  assign_widths(derived, with_named_policy(manifest.config, source));
  std::vector<std::string> odd;
  for (size_t i = 0; i < derived.size(); ++i) {
    const PackedModule& listed = manifest.modules[i];
    if (listed.bits != derived[i].bits) odd.push_back(fmt::format("{} ({} bits)", listed.name, listed.bits));
  }
  if (odd.empty()) return;
  throw Error(origin, "its settings do not account for the width of " + abridged_list(odd),
              "name its checkpoint or its whole config, since upstream's loader goes by the config alone");
}

/// Gives each pattern the prefix that the source's names have.
void fit_patterns(Json& patterns, const std::vector<std::string>& modules,
                  std::vector<std::string>& unmatched) {
  const auto matches_some = [&](const std::string& pattern) {
    return std::ranges::any_of(modules, [&](const std::string& module) { return matches(pattern, module); });
  };
  for (Json& entry : patterns) {
    const auto pattern = entry.get<std::string>();
    if (const std::optional<std::string> spelling = known_spelling(pattern, matches_some)) {
      entry = *spelling;
    } else if (without_layer_numbers(pattern) != pattern) {
      unmatched.push_back(pattern);
    }
  }
}

}  // namespace

Config config_like(const JsonView& json, const Checkpoint& source) {
  const Manifest manifest = *parse_manifest(json);
  require_derived_widths(manifest, source, json.origin());

  std::vector<std::string> modules;
  for (const Module& module : classify_modules(source)) {
    std::ranges::copy(names_in_memory(source, module.name), std::back_inserter(modules));
  }
  Json settings = manifest.config.json.value();
  std::vector<std::string> unmatched;
  for (const char* list : {"modules_to_convert", "modules_to_use_adaln", "modules_to_not_convert"}) {
    fit_patterns(settings[list], modules, unmatched);
  }
  for (Json& patterns : settings["modules_dtype_dict"]) fit_patterns(patterns, modules, unmatched);
  require_matched(unmatched, json.origin(), source);
  return make_config(settings, json.origin());
}

}  // namespace bitfold::orbitquant
