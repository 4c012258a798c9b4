#pragma once

#include <set>

#include "base/os/file.h"

namespace bitfold {

/// Of `files`, which are at the top of `folder`, those that loading the model with its own code would read:
/// modules that a config names, what they import, and a custom tokenizer's vocabulary. The code is searched
/// for names, and never run.
std::set<fs::path> custom_code_among(const std::set<fs::path>& files, const fs::path& folder);

}  // namespace bitfold
