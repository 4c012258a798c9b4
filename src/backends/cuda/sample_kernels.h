#pragma once

#include "backends/cuda/gpu.h"
#include "backends/draw.h"

namespace bitfold::cuda {

/// Makes a draw from each row of `logits`, whose rows are aligned for four floats. `draws` are in host
/// memory, and the rest in device memory.
void sample(Gpu& gpu, ConstFloats logits, std::span<const Draw> draws, int32_t* tokens);

}  // namespace bitfold::cuda
