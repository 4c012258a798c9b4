// A local path tells of its owner, so none goes into a manifest, a page or an answer to a client.
#pragma once

#include <span>
#include <string>

#include "base/os/file.h"

namespace bitfold {

/// What to call a model before others: a Hub name as it is, also for its folder in the cache, and of any
/// other path only the last part.
std::string public_name(const std::string& model);

/// `message`, with `public_name` in place of each of `paths`.
std::string without_paths(std::string message, std::span<const fs::path> paths);

}  // namespace bitfold
