// The way in to whichever back end a Runtime names.
#pragma once

#include <span>

#include "backends/runtime.h"
#include "backends/stack.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// For projections of one input, whose outputs then lie side by side.
LinearPtr make_linear(std::span<const CodedMatrix> matrices, Runtime& runtime);

/// All the layers of `model`, which outlives the stack. `weights` makes its Linears with `make_linear`.
std::unique_ptr<Stack> make_stack(const ModelSpec& model, const LayerWeights& weights, Runtime& runtime,
                                  CacheType cache_type);

}  // namespace bitfold
