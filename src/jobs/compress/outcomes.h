#pragma once

#include <span>

#include "formats/encoder.h"

namespace bitfold {

/// Gives each module its loss, gathers the modules' notes, and flags losses that stand out.
void add_outcomes(std::span<const ModuleOutcome> outcomes, Description& description);

}  // namespace bitfold
