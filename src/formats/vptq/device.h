#pragma once

#include "formats/vptq/stored_module.h"
#include "kernels/device_matrix.h"

namespace bitfold::vptq {

/// One matrix a band, whose outputs add up. They borrow the module.
std::vector<device::Matrix> device_matrices(const StoredModule& module, const std::vector<float>& bias);

}  // namespace bitfold::vptq
