#pragma once

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// `kernel` takes one argument, to which `task` points.
void launch_kernel(Gpu& gpu, const void* kernel, const Launch& shape, const void* task);

}  // namespace bitfold::cuda
