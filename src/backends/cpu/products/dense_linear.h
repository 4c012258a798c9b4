#pragma once

#include <functional>
#include <vector>

#include "backends/linear.h"
#include "backends/runtime.h"
#include "containers/tensor.h"

namespace bitfold {

/// Multiplies straight from the mapped file, in float32 unless the runtime `has_bfloat16`. An empty `bias`
/// means none.
LinearPtr dense_linear(const Tensor& weight, std::vector<float> bias, Runtime& runtime);
LinearPtr dense_linear(Matrix weight, std::vector<float> bias, Runtime& runtime);
/// `stored` holds `rows` whole rows of a dense float type.
LinearPtr dense_linear(Buffer<std::byte> stored, DType dtype, size_t rows, std::vector<float> bias,
                       Runtime& runtime);

/// Fills `rows` with the weights from `first_row` on. It is called from several threads at once.
using RowDecoder = std::function<void(size_t first_row, Floats rows)>;
/// Holds no weights: every call decodes them anew, a few rows at a time.
LinearPtr decoding_linear(size_t rows, size_t columns, RowDecoder decode, std::vector<float> bias,
                          Runtime& runtime);

}  // namespace bitfold
