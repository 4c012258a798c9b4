#pragma once

#include "backends/cuda/host/device_matrix.h"
#include "formats/slidesparse/tuned_linear.h"

namespace bitfold::slidesparse {

/// It borrows the operand's stored matrix.
device::Matrix device_matrix(const Operand& operand);

}  // namespace bitfold::slidesparse
