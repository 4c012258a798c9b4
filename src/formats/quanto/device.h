#pragma once

#include "backends/cuda/host/device_matrix.h"
#include "formats/quanto/linear.h"

namespace bitfold::quanto {

/// It borrows the operand's module, which has more than one group.
device::Matrix device_matrix(const Operand& operand);

}  // namespace bitfold::quanto
