#include "jobs/compress/outcomes.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/median.h"
#include "base/strings.h"

namespace bitfold {
namespace {

constexpr double kOutlierRatio = 3;

// Kinds of projection differ in loss by nature, so a module is compared with its namesakes in other layers.
void flag_outliers(Description& description) {
  const auto kind_of = [](const CompressedModule& module) { return split(module.name, '.').back(); };
  std::map<std::string_view, std::vector<double>> losses;
  for (const CompressedModule& module : description.modules) {
    if (module.relative_loss) losses[kind_of(module)].push_back(*module.relative_loss);
  }
  std::vector<std::string> outliers;
  for (const CompressedModule& module : description.modules) {
    if (module.relative_loss && *module.relative_loss > kOutlierRatio * median(losses[kind_of(module)])) {
      outliers.push_back(fmt::format("{} ({:.4f})", module.name, *module.relative_loss));
    }
  }
  if (outliers.empty()) return;
  description.notes.push_back(
      fmt::format("The loss is over {} times the median of its kind in {}; --exclude keeps a module dense.",
                  kOutlierRatio, abridged_list(outliers)));
}

}  // namespace

void add_outcomes(std::span<const ModuleOutcome> outcomes, Description& description) {
  std::map<std::string, std::vector<std::string>> modules_by_note;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    description.modules[i].relative_loss = outcomes[i].relative_loss;
    for (const std::string& note : outcomes[i].notes) {
      modules_by_note[note].push_back(description.modules[i].name);
    }
  }
  for (const auto& [note, modules] : modules_by_note) {
    description.notes.push_back(abridged_list(modules, 2) + ": " + note);
  }
  flag_outliers(description);
}

}  // namespace bitfold
