// Matrices of one TableTerm each, through the integer product.
#pragma once

#include <span>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// The widest input for which 8-bit codes cannot overflow the sums.
constexpr size_t kMaxIntegerWidth = size_t{1} << 17;

/// Whether the weights are smaller and faster once they are slid into 2:4.
bool is_faster_slid(const CodedMatrix& matrix, Isa isa);

/// The matrices share their input stage, and agree on `is_faster_slid`. Outputs are not rounded.
LinearPtr table_linear(std::span<const CodedMatrix> matrices, Runtime& runtime);

}  // namespace bitfold
