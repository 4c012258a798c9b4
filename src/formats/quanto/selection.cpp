#include "formats/quanto/selection.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/module_names.h"
#include "formats/quanto/layout.h"

namespace bitfold::quanto {
namespace {

Map weighted_entries(const Recipe& recipe) {
  if (!recipe.like) return {};
  Map map = *parse_map(*recipe.like);
  std::erase_if(map, [](const MapEntry& entry) { return entry.setting.weights == nullptr; });
  if (map.empty()) recipe.like->fail("quantizes no weights", "use another map, or --method quanto");
  return map;
}

/// By the names that the source gives the modules.
std::map<std::string, Setting> match_names(const Map& map, const Checkpoint& source, const SourceNames& names,
                                           const std::string& origin) {
  std::map<std::string, Setting> settings;
  std::vector<std::string> unmatched;
  for (const auto& [module, setting] : map) {
    if (const std::optional<std::string> name = names.find(module)) {
      settings[*name] = setting;
    } else if (!names_head(module)) {
      unmatched.push_back(module);
    }
  }
  require_matched(unmatched, origin, source);
  return settings;
}

/// Nothing if the map's one setting applies to every module of this model.
std::optional<std::map<std::string, Setting>> settings_by_name(const Map& map, const Checkpoint& source,
                                                               const Recipe& recipe, const Choices& choices) {
  if (!recipe.like) return std::nullopt;
  const Setting first = choices.overrule(map.front().setting);
  const bool is_shared = std::ranges::all_of(
      map, [&](const MapEntry& entry) { return choices.overrule(entry.setting) == first; });
  std::vector<std::string> listed;
  for (const auto& member : recipe.like->members()) listed.push_back(member.first);
  const SourceNames names(source);
  if (is_shared && !names.is_described_by(listed)) return std::nullopt;
  return match_names(map, source, names, recipe.like->origin());
}

bool has_counterpart(const Module& module) {
  return module.kind == ModuleKind::Linear || module.kind == ModuleKind::Conv2d;
}

}  // namespace

bool Selected::loads_on_cpu() const {
  const Layout layout(*setting.weights, source.weight->shape);
  return !layout.visits_int4_kernel(dtype) || layout.rows % 16 == 0;
}

std::vector<Selected> make_selection(const Checkpoint& source, const Recipe& recipe, const Choices& choices) {
  const Map map = weighted_entries(recipe);
  const Setting common = choices.overrule(map.empty() ? Setting{&kTypes.front()} : map.front().setting);
  const auto settings = settings_by_name(map, source, recipe, choices);
  // From a config, upstream's loader builds a model of one type, which every scale must have.
  const std::optional<DType> dtype = !recipe.dtype && source.config() ? main_dtype(source) : recipe.dtype;
  const bool wants_head = choices.quantizes_head || std::ranges::any_of(map, names_head, &MapEntry::module);

  const auto is_listed = [&](const Module& module) { return settings && settings->contains(module.name); };
  const auto selected = [&](const Module& module) {
    Setting setting = is_listed(module) ? choices.overrule(settings->at(module.name)) : common;
    if (const auto type = choices.widths.fixed_type(module.name)) setting.weights = find_type(*type);
    return Selected{module, setting, dtype.value_or(module.weight->dtype)};
  };
  const auto takes = [&](const Module& module) {
    if (module.kind == ModuleKind::Head) return wants_head || is_listed(module);
    return settings ? is_listed(module) : has_counterpart(module) && selected(module).loads_on_cpu();
  };
  std::vector<Selected> selection;
  const std::vector<Module> modules = select_modules(source, recipe, takes);
  choices.widths.require_matches(source, modules);
  for (const Module& module : modules) {
    if (module.kind != ModuleKind::Head && !has_counterpart(module)) {
      module.weight->fail(
          fmt::format("is of kind {}, and quanto stores only linear and conv2d modules",
                      kind_name(module.kind)),
          module.kind == ModuleKind::Conv1D ? "use --method orbitquant" : "leave it out of --include");
    }
    module.weight->expect_dense_float();
    selection.push_back(selected(module));
  }
  return selection;
}

}  // namespace bitfold::quanto
