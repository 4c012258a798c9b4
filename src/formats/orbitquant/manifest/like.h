#pragma once

#include "formats/orbitquant/manifest/config.h"

namespace bitfold::orbitquant {

/// The config of a manifest, for use on `source`.
///
/// A config's rules apply to any model. Where it singles out a layer by name, the source must have that
/// layer, with or without the "model." prefix. Throws, listing them, for such names that match nothing, and
/// for modules whose widths the rules do not give.
Config config_like(const JsonView& json, const Checkpoint& source);

}  // namespace bitfold::orbitquant
