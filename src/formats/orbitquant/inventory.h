#pragma once

#include "formats/orbitquant/manifest/manifest.h"

namespace bitfold::orbitquant {

/// A checkpoint's config and packed modules, in any of the three layouts, checked against the headers of its
/// tensors. Nothing if it is not OrbitQuant's.
std::optional<Manifest> take_inventory(const Checkpoint& checkpoint);

}  // namespace bitfold::orbitquant
