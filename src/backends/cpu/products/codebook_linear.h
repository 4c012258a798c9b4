#pragma once

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Whether every term is a VectorTerm, and the input is only gathered.
bool suits_codebook_linear(const CodedMatrix& matrix);

/// Outputs are not rounded.
LinearPtr codebook_linear(const CodedMatrix& matrix, Runtime& runtime);

}  // namespace bitfold
