// The config's policy proposes modules, and `--include`, `--exclude` and the classifier dispose. The file
// keeps no list that upstream reads, so every departure from the policy goes into the config's own lists.
#include "formats/orbitquant/selection.h"

#include <algorithm>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/loaded_names.h"
#include "formats/orbitquant/budget.h"
#include "formats/orbitquant/manifest/like.h"

namespace bitfold::orbitquant {
namespace {

/// For every matrix of the source, whatever its class may be, under each name that a loader may see.
using Wishes = std::vector<std::pair<std::string, Storage>>;

bool multiplies(const Module& module) {
  return module.kind == ModuleKind::Linear || module.kind == ModuleKind::Head ||
         module.kind == ModuleKind::Conv1D;
}

/// transformers 5 holds a mixture's experts and routers as bare tensors, so upstream's loader would fill
/// packed ones with random numbers.
Config sparing_mixture(const Config& config, const Checkpoint& source) {
  if (!has_fused_experts(source)) return config;
  Json settings = config.json.value();
  for (const char* pattern : {".experts.", "*.gate", "*.gate.wg", "*.router", ".router."}) {
    const auto matched = [&](const Tensor& tensor) {
      return matches(pattern, module_of_weight(tensor.name).value_or(""));
    };
    if (std::ranges::any_of(source.tensors(), matched) &&
        std::ranges::count(config.modules_to_not_convert, pattern) == 0) {
      settings["modules_to_not_convert"].push_back(pattern);
    }
  }
  return make_config(settings, config.json.origin());
}

Wishes wishes_for(const Checkpoint& source, const std::vector<Module>& chosen, const Config& config) {
  Wishes wishes;
  for (const Module& module : classify_modules(source)) {
    if (module.weight->shape.size() != 2) continue;
    const bool is_chosen = std::ranges::binary_search(chosen, module.name, precedes_in_model, &Module::name);
    const Storage packed =
        judge(config, module.name).storage == Storage::AdaLn ? Storage::AdaLn : Storage::Rotated;
    for (const std::string& name : names_in_memory(source, module.name)) {
      wishes.emplace_back(name, is_chosen ? packed : Storage::Dense);
    }
  }
  return wishes;
}

/// The plain name is a substring, which still matches if a loader adds the model's prefix. Where it would
/// catch a module that is wished otherwise, brackets make it a whole-name glob.
std::string pattern_for(const std::string& name, Storage storage, const Wishes& wishes) {
  const auto is_caught = [&](const auto& other) {
    return other.second != storage && contains(other.first, name);
  };
  if (name.find_first_of("*?[") == name.npos && std::ranges::none_of(wishes, is_caught)) return name;
  std::string glob;
  for (const char letter : name) {
    glob +=
        contains("*?[", {&letter, 1}) || glob.empty() ? std::string{'[', letter, ']'} : std::string{letter};
  }
  return glob;
}

Config granting(const Config& config, const Wishes& wishes) {
  // Only a list of modules to convert can add to the policy's choice, and it then replaces that choice.
  const bool lists_all = std::ranges::any_of(wishes, [&](const auto& wish) {
    return wish.second != Storage::Dense && judge(config, wish.first).storage == Storage::Dense;
  });
  Json settings = config.json.value();
  for (const auto& [name, storage] : wishes) {
    if (storage == Storage::Dense ? judge(config, name).storage == Storage::Dense : !lists_all) continue;
    const char* list = storage == Storage::Dense   ? "modules_to_not_convert"
                       : storage == Storage::AdaLn ? "modules_to_use_adaln"
                                                   : "modules_to_convert";
    settings[list].push_back(pattern_for(name, storage, wishes));
  }
  return make_config(settings, config.json.origin());
}

void require_granted(const Config& config, const std::vector<Module>& chosen, const Checkpoint& source) {
  std::vector<std::string> refused;
  for (const Module& module : chosen) {
    if (!multiplies(module) || judge(config, module.name).storage == Storage::Dense) {
      refused.push_back(module.name);
    }
  }
  if (refused.empty()) return;
  throw Error(
      source.path().string(),
      "OrbitQuant's loader would keep these dense, whatever --include says: " + abridged_list(refused),
      "narrow --include to linear layers that are neither embedders nor a mixture's, and that no other "
      "option leaves dense");
}

std::vector<PackedModule> pack(const std::vector<Module>& chosen, const Config& config) {
  std::vector<PackedModule> modules;
  for (const Module& module : chosen) {
    module.weight->expect_dense_float();
    modules.push_back({.name = module.name,
                       .storage = judge(config, module.name).storage,
                       .out_features = module.out_features(),
                       .in_features = module.in_features(),
                       .transposed = module.kind == ModuleKind::Conv1D});
  }
  assign_widths(modules, config);
  return modules;
}

std::map<std::string, DType> casts_of(const Manifest& manifest, const Checkpoint& source) {
  std::map<std::string, DType> casts;
  for (const Module& module : unlisted_modules(manifest, source)) {
    const std::optional<DType> cast = judge(manifest.config, module.name).cast;
    if (!cast || !multiplies(module)) continue;
    for (const char* suffix : {".weight", ".bias"}) {
      if (const Tensor* tensor = source.find(module.name + suffix)) {
        casts[tensor->expect_dense_float().name] = *cast;
      }
    }
  }
  return casts;
}

}  // namespace

Selection make_selection(const Checkpoint& source, const Recipe& recipe, const Choices& choices) {
  std::optional<Config> like;
  if (recipe.like) like = config_like(*recipe.like, source);
  const Config asked =
      sparing_mixture(with_named_policy(config_from(like, recipe.seed, choices.config), source), source);
  const std::vector<Module> chosen = select_modules(source, recipe, [&](const Module& module) {
    if (module.kind == ModuleKind::Head && !can_stand_alone(source, module)) return false;
    return multiplies(module) && judge(asked, module.name).storage != Storage::Dense;
  });

  Config config = granting(asked, wishes_for(source, chosen, asked));
  if (!recipe.widths.empty()) config = with_widths(config, recipe.widths.begin()->second);
  require_granted(config, chosen, source);
  const Manifest manifest{config, pack(chosen, config)};
  require_fitting(manifest.modules, config, source.path().string());
  return {manifest, chosen, casts_of(manifest, source)};
}

}  // namespace bitfold::orbitquant
