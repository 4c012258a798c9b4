#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/products/input_rounding.h"
#include "backends/cpu/products/integer_matrix.h"
#include "backends/linear.h"

namespace bitfold {

/// Rounds each token once, then multiplies it by every matrix. The matrices may differ in width and alphabet.
LinearPtr integer_linear(std::vector<IntegerMatrix> matrices, std::unique_ptr<const InputRounding> rounding,
                         Runtime& runtime);

}  // namespace bitfold
