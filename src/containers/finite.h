#pragma once

#include "containers/tensor.h"

namespace bitfold {

/// Throws at the first NaN or infinity, in any float type. Little of the tensor stays resident.
void expect_finite(const Tensor& tensor);
/// The same for `count` elements from `first` on, which stay resident.
void expect_finite(const Tensor& tensor, size_t first, size_t count);

}  // namespace bitfold
