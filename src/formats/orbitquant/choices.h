#pragma once

#include "formats/orbitquant/manifest/config.h"
#include "formats/rounding_option.h"
#include "formats/widths.h"

namespace bitfold::orbitquant {

/// What a preset and options ask for.
struct Choices {
  /// The keys of the config that they set, with checked values.
  JsonView config;
  bool is_artifact;
  Rounding rounding;
  std::optional<Effort> effort;
  std::optional<Budget> budget;
};

Choices parse_choices(const std::string& preset, const Options& options);

}  // namespace bitfold::orbitquant
