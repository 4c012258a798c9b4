#pragma once

#include "formats/quanto/linear.h"
#include "kernels/device_matrix.h"

namespace bitfold::quanto {

/// It borrows the operand's module, which has more than one group.
device::Matrix device_matrix(const Operand& operand);

}  // namespace bitfold::quanto
