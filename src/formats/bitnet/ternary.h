// BitNet's rounding of master weights to -1, 0 and 1.
#pragma once

#include <span>

#include "base/thread_pool.h"
#include "containers/tensor.h"

namespace bitfold::bitnet {

/// One over the tensor's mean magnitude, which is also one over the ternary weights' scale. Throws if a
/// weight is not finite.
float ternary_factor(const Tensor& master, ThreadPool& pool);

/// The same, unless the weights are already 0 or ±s, as an exported model's are. Their mean is below s, so
/// rounding by it would shrink them.
float ternary_factor_unless_rounded(const Tensor& weights, ThreadPool& pool);

/// A negative weight that rounds to zero gives -0, as upstream stores it.
void ternarize(std::span<float> weights, float factor);

}  // namespace bitfold::bitnet
