#pragma once

#include "formats/slidesparse/tuned_linear.h"
#include "kernels/device_matrix.h"

namespace bitfold::slidesparse {

/// It borrows the operand's stored matrix.
device::Matrix device_matrix(const Operand& operand);

}  // namespace bitfold::slidesparse
