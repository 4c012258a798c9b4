#pragma once

#include "backends/cuda/host/device_matrix.h"
#include "formats/orbitquant/rotated.h"

namespace bitfold::orbitquant {

/// It borrows the module.
device::Matrix device_matrix(const RotatedProjection& projection, Activations activations,
                             const Bases& bases);

}  // namespace bitfold::orbitquant
