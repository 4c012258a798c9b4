#pragma once

#include "containers/container.h"

namespace bitfold {

/// A folder of weights, single or sharded, or one such file.
std::unique_ptr<const Container> open_safetensors(const fs::path& path);

}  // namespace bitfold
