#pragma once

#include "formats/orbitquant/manifest/config.h"
#include "formats/rounding_option.h"

namespace bitfold::orbitquant {

/// What a preset and options ask for.
struct Choices {
  /// The keys of the config that they set, with checked values.
  JsonView config;
  bool is_artifact;
  Rounding rounding;
};

inline Choices parse_choices(const std::string& preset, const Options& options) {
  return {parse_config_options(preset, options),
          options.choice("--layout", {"pretrained", "artifact"}) == "artifact", parse_rounding(options)};
}

}  // namespace bitfold::orbitquant
