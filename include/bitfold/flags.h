#pragma once

#include <string>
#include <utility>
#include <vector>

namespace bitfold {

/// Options as the command line spells them: `{{"--threads", "4"}, {"--exact", ""}}`. A switch has an empty
/// value, and a repeatable option may come again. An unknown or wrong one is a UsageError.
using Flags = std::vector<std::pair<std::string, std::string>>;

}  // namespace bitfold
