// What a recipe's manifest, preset and options ask of each module.
#pragma once

#include <optional>
#include <vector>

#include "formats/recipe.h"
#include "formats/vptq/choices.h"
#include "formats/vptq/sizing.h"

namespace bitfold::vptq {

constexpr double kDefaultBits = 4;

struct Request {
  std::vector<Module> modules;
  /// One for each module.
  std::vector<Setting> settings;
  /// For the settings that name no codec, if there are any.
  std::optional<Budget> budget;
};

Request read_request(const Checkpoint& source, const Recipe& recipe, const Choices& choices);

}  // namespace bitfold::vptq
