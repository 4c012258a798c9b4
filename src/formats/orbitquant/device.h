#pragma once

#include "formats/orbitquant/rotated.h"
#include "kernels/device_matrix.h"

namespace bitfold::orbitquant {

/// It borrows the module.
device::Matrix device_matrix(const RotatedProjection& projection, Activations activations,
                             const Bases& bases);

}  // namespace bitfold::orbitquant
