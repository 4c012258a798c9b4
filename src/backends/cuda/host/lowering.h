#pragma once

#include <vector>

#include "backends/cuda/host/device_matrix.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// `matrix` as a sum of the back end's own, which borrow from it. Throws if it has no layout for a term.
std::vector<device::Matrix> lower_for_cuda(const CodedMatrix& matrix);

}  // namespace bitfold
