#pragma once

#include "backends/linear.h"
#include "backends/runtime.h"
#include "weights/coded_matrix.h"

namespace bitfold {

/// Without VBMI, every 16 entries cost each weight a shuffle, while a gather's cost is shared by a vector.
bool gathering_is_faster(const VectorTerm& term, Isa isa);

/// The grouped product, if the term's codebooks lie on a grid of bytes (weights/byte_grid.h), and otherwise
/// null. It takes columns padded to `kColumnAlignment`, and gives rows padded to slabs, in the order of
/// `place_of_row`.
LinearPtr byte_codebook_linear(const VectorTerm& term, size_t rows, size_t columns, Runtime& runtime);

size_t place_of_row(size_t row, size_t vector_len);

}  // namespace bitfold
