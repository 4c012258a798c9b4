#include "formats/quanto/selection.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/module_names.h"

namespace bitfold::quanto {
namespace {

/// Options overrule the preset, which overrules the manifest.
Setting overruled(Setting setting, const Recipe& recipe) {
  if (!recipe.preset.empty()) {
    setting.weights = find_type(recipe.preset);
    if (setting.weights == nullptr) {
      throw UsageError("--method quanto:" + recipe.preset, "there is no such preset",
                       "use one of: " + join(weight_type_names()));
    }
  }
  if (const auto name = recipe.options.choice("--weights", weight_type_names())) {
    setting.weights = find_type(*name);
  }
  if (const auto name = recipe.options.choice("--activations", activation_type_names())) {
    setting.activations = find_type(*name);
  }
  return setting;
}

Map weighted_entries(const Recipe& recipe) {
  if (!recipe.like) return {};
  Map map = *parse_map(*recipe.like);
  std::erase_if(map, [](const MapEntry& entry) { return entry.setting.weights == nullptr; });
  if (map.empty()) recipe.like->fail("quantizes no weights", "use another map, or --method quanto");
  return map;
}

/// By the names that the source gives the modules.
std::map<std::string, Setting> match_names(const Map& map, const Checkpoint& source,
                                           const std::string& origin) {
  std::set<std::string> names;
  for (const Module& module : classify_modules(source)) names.insert(module.name);

  std::map<std::string, Setting> settings;
  std::vector<std::string> unmatched;
  for (const auto& [module, setting] : map) {
    if (const auto name =
            known_spelling(module, [&](const std::string& text) { return names.contains(text); })) {
      settings[*name] = setting;
    } else {
      unmatched.push_back(module);
    }
  }
  require_matched(unmatched, origin, source);
  return settings;
}

}  // namespace

std::vector<Selected> make_selection(const Checkpoint& source, const Recipe& recipe) {
  const Map map = weighted_entries(recipe);
  const Setting common = overruled(map.empty() ? Setting{&kTypes.front()} : map.front().setting, recipe);
  const bool is_shared = std::ranges::all_of(
      map, [&](const MapEntry& entry) { return overruled(entry.setting, recipe) == common; });
  const auto settings =
      is_shared ? std::map<std::string, Setting>{} : match_names(map, source, recipe.like->origin());
  const bool wants_head =
      recipe.options.has("--quantize-head") || std::ranges::any_of(map, names_head, &MapEntry::module);

  const auto takes = [&](const Module& module) {
    if (module.kind == ModuleKind::Head) return wants_head;
    if (!is_shared) return settings.contains(module.name);
    return module.kind == ModuleKind::Linear || module.kind == ModuleKind::Conv2d;
  };
  std::vector<Selected> selection;
  for (Module module : select_modules(source, recipe, takes)) {
    if (module.kind == ModuleKind::Conv1D)
      module.kind = ModuleKind::Linear;  // the format cannot say "transposed"
    const auto own = settings.find(module.name);
    selection.push_back({module, own == settings.end() ? common : overruled(own->second, recipe)});
  }
  return selection;
}

}  // namespace bitfold::quanto
