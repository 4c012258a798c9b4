#pragma once

#include "api/run_options.h"
#include "bitfold/flags.h"

namespace bitfold {

/// Throws UsageError for a flag that `accepted` does not have, or does not have in that form.
Options checked_options(const Flags& flags, const std::vector<OptionGroup>& accepted);

}  // namespace bitfold
