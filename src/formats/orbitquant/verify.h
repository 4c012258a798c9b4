#pragma once

#include "formats/orbitquant/storage/stored_module.h"

namespace bitfold::orbitquant {

/// What an artifact's manifest says of every tensor and file. Other layouts say nothing of the kind.
void verify_artifact(const Checkpoint& checkpoint);

/// A length cannot be negative, and nor can AdaLN's scale.
void verify_scales(const StoredModule& module);

}  // namespace bitfold::orbitquant
