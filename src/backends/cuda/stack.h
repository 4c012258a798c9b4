#pragma once

#include <memory>

#include "backends/cuda/workspace.h"

namespace bitfold::cuda {

/// The architecture's Linears are Products of the same workspace.
std::unique_ptr<device::Stack> make_stack(Workspace& workspace, const device::Architecture& architecture);

}  // namespace bitfold::cuda
