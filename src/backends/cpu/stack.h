#pragma once

#include "backends/runtime.h"
#include "backends/stack.h"

namespace bitfold {

/// Some of the layers of `model`, which outlives the stack. Their Linears may be of any back end.
std::unique_ptr<Stack> cpu_stack(const ModelSpec& model, std::span<const LayerSpec> layers,
                                 const LayerWeights& weights, Runtime& runtime,
                                 CacheType cache_type = CacheType::F16);

}  // namespace bitfold
