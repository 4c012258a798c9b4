#pragma once

#include <memory>

#include "backends/cuda/workspace.h"
#include "backends/stack.h"

namespace bitfold::cuda {

/// The Linears that `weights` gives are Products of the same workspace.
std::unique_ptr<Stack> gpu_stack(Workspace& workspace, const ModelSpec& model, const LayerWeights& weights);

}  // namespace bitfold::cuda
