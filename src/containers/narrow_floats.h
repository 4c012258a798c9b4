// Models that are published in FP8 or MXFP4, and in no wider type. Their weights appear as dense ones, and
// are decoded as they are read, so everything that takes a dense model takes these.
#pragma once

#include "containers/tensor.h"

namespace bitfold {

/// Replaces each float8 tensor that has a `_scale_inv`, and drops the scales of activations. `block` is the
/// height and the width of what shares a scale, or empty if a whole matrix does.
void decode_float8(std::vector<Tensor>& tensors, const Shape& block);

/// From the `_blocks` and the `_scales` of a stack of matrices: `rows` rows, from `first` on, `step` apart.
Tensor float4_rows(std::string name, const Tensor& blocks, const Tensor& scales, size_t first, size_t rows,
                   size_t step);

}  // namespace bitfold
