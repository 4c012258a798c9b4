// The way in to whichever back end a Runtime names.
#pragma once

#include <span>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// For projections of one input, whose outputs then lie side by side.
LinearPtr make_linear(std::span<const CodedMatrix> matrices, Runtime& runtime);

}  // namespace bitfold
