#pragma once

#include <vector>

#include "formats/provenance.h"
#include "model/score.h"

namespace bitfold {

/// Against the source, on text that nothing was fitted to.
struct Quality {
  size_t tokens = 0;
  double kl = 0;
  double top1_agreement = 0;
  /// Stands in for those two if the model has no head.
  std::optional<StateDistance> states{};

  std::string sentence() const;
};

/// What an output says of where it came from. It is published, so it holds no path.
struct Credits {
  Provenance source;
  /// Entries of the source's model card, as YAML: its licence, languages and task.
  std::vector<std::pair<std::string, std::string>> inherited;
  /// The options that make it again.
  std::string recipe;
  std::optional<Quality> quality{};
};

}  // namespace bitfold
