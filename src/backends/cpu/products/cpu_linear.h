#pragma once

#include <span>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Holds each matrix in the smallest form that is fast. Neighbours that can share a kernel and an input are
/// fused. With `Runtime::exact`, all but dense floats take `exact_linear`.
LinearPtr cpu_linear(std::span<const CodedMatrix> matrices, Runtime& runtime);

}  // namespace bitfold
