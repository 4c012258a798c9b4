#pragma once

#include <string>

#include "hub/hub.h"

namespace bitfold {

/// The local path of what a user calls a model: a folder, a file or, failing those, a Hub name.
fs::path locate_model(const std::string& name, Need need, Reporter& reporter);

}  // namespace bitfold
