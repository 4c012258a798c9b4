#pragma once

#include "formats/orbitquant/choices.h"
#include "formats/orbitquant/manifest/manifest.h"

namespace bitfold::orbitquant {

struct Selection {
  /// From this config, upstream's loader derives exactly these modules and their widths.
  Manifest manifest;
  std::vector<Module> sources;  ///< one for each of the manifest's modules
  std::map<std::string, DType> casts;
};

Selection make_selection(const Checkpoint& source, const Recipe& recipe, const Choices& choices);

}  // namespace bitfold::orbitquant
