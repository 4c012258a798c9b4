// `--effort`: how hard a method works.
#pragma once

#include "base/options.h"
#include "formats/description.h"
#include "formats/recipe.h"

namespace bitfold {

enum class Effort {
  None,
  Quick,   ///< errors are fed back
  Normal,  ///< modules are also rounded in sequence, and any widths are measured
  Best,    ///< what is rounded is also tuned
};

/// Every format that has the option shares it.
OptionSpec effort_option();

std::optional<Effort> parse_effort(const Options& options);

/// What was asked for. Otherwise it calibrates if it was given text, or if that would pay and the model can
/// write its own.
Effort choose_effort(std::optional<Effort> asked, bool would_pay, const Checkpoint& source,
                     const Recipe& recipe, Description& description);

/// For a method that is about to round coarsely with no calibration, as its own tool does.
void suggest_effort(const Checkpoint& source, Description& description);

}  // namespace bitfold
