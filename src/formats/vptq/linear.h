#pragma once

#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "formats/vptq/stored_module.h"

namespace bitfold::vptq {

/// Multiplies in float32, with the indices kept at their stored width. An empty `bias` means none.
LinearPtr packed_linear(const StoredModule& module, std::vector<float> bias, Runtime& runtime);

}  // namespace bitfold::vptq
