#pragma once

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// The sum of VectorTerms of any shape, whose centroids are gathered from memory. The indices are kept at
/// their stored width. It takes each term's columns padded to `kColumnAlignment`.
LinearPtr gathering_linear(std::span<const Term> terms, size_t rows, Runtime& runtime);

}  // namespace bitfold
