// The parts of a source that bitfold does not run, and those that a folder cannot hold compressed.
#pragma once

#include "formats/encoder.h"
#include "formats/recipe.h"

namespace bitfold {

/// The planned modules that should stay dense after all: a multimodal model's other towers, and whatever else
/// calibration would not reach. There are none if the recipe names its own modules.
std::vector<std::string> modules_to_spare(const Checkpoint& source, const Plan& plan, const Recipe& recipe);

/// Those that lie among the ones that run, and are never read. Loaders want them stored like the rest.
std::set<std::string> leftover_modules(const Checkpoint& source, const Plan& plan);

/// For a module that nothing was measured of. With these, error feedback rounds to nearest. They have no
/// peaks.
InputStatistics even_statistics(const Module& module);

/// What to tell the user before any work, if the plan leaves a mixture's experts dense because they are
/// stacked. Throws if that would make them larger than they are.
std::optional<std::string> caveat_on_experts(const Checkpoint& source, const Plan& plan);

}  // namespace bitfold
