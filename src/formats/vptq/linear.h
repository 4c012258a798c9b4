#pragma once

#include <vector>

#include "formats/vptq/stored_module.h"
#include "kernels/linear.h"
#include "kernels/runtime.h"

namespace bitfold::vptq {

/// Multiplies in float32, with the indices kept at their stored width. An empty `bias` means none.
LinearPtr packed_linear(const StoredModule& module, std::vector<float> bias, Runtime& runtime);

}  // namespace bitfold::vptq
