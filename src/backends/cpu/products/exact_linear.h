// A CodedMatrix by its definition, in float32. The tuned products are tested against this.
#pragma once

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Decodes the weights once.
LinearPtr exact_linear(const CodedMatrix& matrix, Runtime& runtime);

/// Holds no weights, and decodes them anew in every call. It is for matrices that no tuned product takes.
LinearPtr undecoded_linear(const CodedMatrix& matrix, Runtime& runtime);

}  // namespace bitfold
