#pragma once

#include <vector>

#include "checkpoint/tensor.h"
#include "kernels/linear.h"
#include "kernels/runtime.h"

namespace bitfold {

/// Multiplies in float32, straight from the mapped file. An empty `bias` means none.
LinearPtr dense_linear(const Tensor& weight, std::vector<float> bias, Runtime& runtime);
LinearPtr dense_linear(Matrix weight, std::vector<float> bias, Runtime& runtime);
/// `stored` holds `rows` whole rows of a dense float type.
LinearPtr dense_linear(Buffer<std::byte> stored, DType dtype, size_t rows, std::vector<float> bias,
                       Runtime& runtime);

}  // namespace bitfold
