#pragma once

#include "backends/cpu/kernels/bfloat16_kernels.h"
#include "backends/runtime.h"

namespace bitfold {

/// As whole squares, for a runtime that `has_bfloat16`. The result lives until this thread's next call.
MatrixView<const BFloat16> bfloat16_tokens(ConstFloats x, Runtime& runtime);

}  // namespace bitfold
