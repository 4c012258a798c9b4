// Upstream's loader derives each module's width from a few settings, so a budget can choose only among those:
// a width for all, and a larger one for some blocks at each end.
#pragma once

#include "formats/orbitquant/manifest/manifest.h"
#include "quantize/allocate.h"

namespace bitfold::orbitquant {

/// For each module, what every choice of those settings would make of it.
std::vector<std::vector<Width>> offer_widths(const Manifest& manifest);

/// `config`, with the settings that one of those widths is named after.
Config with_widths(const Config& config, const std::string& name);

}  // namespace bitfold::orbitquant
