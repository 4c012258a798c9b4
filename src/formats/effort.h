// `--effort`: how hard a method works for the same bytes.
#pragma once

#include "base/options.h"
#include "formats/encoder.h"
#include "formats/recipe.h"

namespace bitfold {

enum class Effort { None, Quick };

/// Every format that has the option shares it.
OptionSpec effort_option();
std::optional<Effort> parse_effort(const Options& options);

/// What was asked for. Otherwise it calibrates if it was given text, or if that would pay and the model can
/// write its own.
Effort choose_effort(std::optional<Effort> asked, bool would_pay, const Checkpoint& source,
                     const Recipe& recipe, Description& description);

}  // namespace bitfold
