#pragma once

#include <memory>

#include "backends/cuda/workspace.h"
#include "backends/stack.h"

namespace bitfold::cuda {

/// The Linears that `weights` gives are Products of the same workspace.
/// Whether there are kernels for every step of its layers.
bool suits_gpu_stack(const ModelSpec& model);

std::unique_ptr<Stack> gpu_stack(Workspace& workspace, const ModelSpec& model, const LayerWeights& weights);

}  // namespace bitfold::cuda
