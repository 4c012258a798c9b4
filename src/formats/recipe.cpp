#include "formats/recipe.h"

#include <algorithm>
#include <functional>
#include <set>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

using ModuleSet = std::set<const Module*>;

ModuleSet matches_of(const std::vector<Module>& modules, std::string_view option, const std::string& pattern,
                     const Checkpoint& source) {
  ModuleSet matches;
  for (const Module& module : modules) {
    if (glob_match(pattern, module.name)) matches.insert(&module);
  }
  if (matches.empty()) {
    throw Error(source.path().string(), fmt::format("{} '{}' matches none of its modules", option, pattern),
                "a pattern covers a whole name, as in '*.mlp.*', and `bitfold inspect` lists the names");
  }
  return matches;
}

}  // namespace

std::vector<Module> select_modules(const Checkpoint& source, const Recipe& recipe,
                                   FunctionRef<bool(const Module&)> method_takes) {
  const std::vector<Module> modules = classify_modules(source);
  const auto taken = [&](const Module* module) { return method_takes(*module); };

  ModuleSet chosen;
  for (const Module& module : modules) {
    if (recipe.include.empty() && taken(&module)) chosen.insert(&module);
  }
  for (const std::string& pattern : recipe.include) {
    ModuleSet matches = matches_of(modules, "--include", pattern, source);
    if (std::ranges::any_of(matches, taken)) std::erase_if(matches, std::not_fn(taken));
    chosen.merge(matches);
  }
  for (const std::string& pattern : recipe.exclude) {
    for (const Module* module : matches_of(modules, "--exclude", pattern, source)) chosen.erase(module);
  }
  if (chosen.empty()) {
    const bool only_conv1d =
        recipe.exclude.empty() && std::ranges::count(modules, ModuleKind::Conv1D, &Module::kind) > 0;
    throw Error(source.path().string(), "none of its modules would be compressed",
                only_conv1d ? "its layers are Conv1D modules, which only --method orbitquant and gguf store"
                            : "choose some with --include, from the names that `bitfold inspect` lists");
  }

  std::vector<Module> selection;
  selection.reserve(chosen.size());
  for (const Module* module : chosen) {
    if (module->kind == ModuleKind::Head && !can_stand_alone(source, *module)) {
      throw Error(source.path().string(),
                  fmt::format("its head, {}, cannot be untied from the embedding without changing the model",
                              module->name),
                  "leave the head dense");
    }
    selection.push_back(*module);
  }
  return selection;
}

}  // namespace bitfold
