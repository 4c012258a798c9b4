#pragma once

#include <string>

#include "containers/checkpoint.h"

namespace bitfold {

/// A source as a manifest names it: by its name on the Hub, or by that of its folder or file. Never by a
/// path, since manifests are published.
struct Provenance {
  explicit Provenance(const Checkpoint& source);

  bool is_on_hub() const { return revision != "unknown"; }

  std::string model_id;
  std::string revision = "unknown";
};

}  // namespace bitfold
