#pragma once

#include <vector>

#include "formats/provenance.h"

namespace bitfold {

/// What an output says of where it came from. It is published, so it holds no path.
struct Credits {
  Provenance source;
  /// Entries of the source's model card, as YAML: its licence, languages and task.
  std::vector<std::pair<std::string, std::string>> inherited;
  /// The options that make it again.
  std::string recipe;
};

}  // namespace bitfold
