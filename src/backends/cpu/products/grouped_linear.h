#pragma once

#include <span>
#include <vector>

#include "backends/cpu/products/grouped_matrix.h"
#include "backends/linear.h"
#include "backends/runtime.h"

namespace bitfold {

/// For float activations. Neighbouring matrices of one grouping share the rounding of each token.
LinearPtr grouped_linear(std::vector<GroupedMatrix> matrices, Runtime& runtime);

/// What the product multiplies in place of `token`, with one group a row.
std::vector<float> as_rounded(std::span<const float> token, Isa isa);

}  // namespace bitfold
