#pragma once

#include "weights/input_stage.h"

namespace bitfold::orbitquant {

/// RPBH: a seeded permutation, seeded signs, then a Hadamard transform of each block. Weight rows and tokens
/// get the same one, which cancels in their dot product. `block` is a power of two that divides `width`.
Transform make_rotation(size_t width, uint32_t seed, size_t block);

}  // namespace bitfold::orbitquant
