#pragma once

#include <vector>

#include "checkpoint/tensor.h"
#include "kernels/linear.h"
#include "kernels/runtime.h"

namespace bitfold {

/// Multiplies in float32, straight from the mapped file. An empty `bias` means none.
LinearPtr dense_linear(const Tensor& weight, std::vector<float> bias, Runtime& runtime);
LinearPtr dense_linear(Matrix weight, std::vector<float> bias, Runtime& runtime);

}  // namespace bitfold
