#pragma once

#include "backends/cuda/host/device_matrix.h"
#include "formats/vptq/stored_module.h"

namespace bitfold::vptq {

/// One matrix a band, whose outputs add up. They borrow the module.
std::vector<device::Matrix> device_matrices(const StoredModule& module, const std::vector<float>& bias);

}  // namespace bitfold::vptq
