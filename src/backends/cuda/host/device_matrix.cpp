#include "backends/cuda/host/device_matrix.h"

#include <cstring>

#include "containers/tensor.h"

namespace bitfold::device {

Matrix dense_matrix(const Tensor& weight, std::vector<float> bias) {
  weight.expect_dense_float();
  return {.scheme = {.input = {.features = weight.columns()}, .dtype = weight.dtype},
          .rows = weight.rows(),
          .read_row =
              [weight](size_t row, std::span<std::byte> stored) {
                std::memcpy(stored.data(), weight.row_data(row), stored.size());
              },
          .bias = std::move(bias)};
}

}  // namespace bitfold::device
