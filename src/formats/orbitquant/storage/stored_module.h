#pragma once

#include <algorithm>
#include <cmath>

#include "formats/orbitquant/storage/bit_stream.h"
#include "formats/orbitquant/storage/packed_module.h"

namespace bitfold::orbitquant {

/// A packed module in an open checkpoint, whose tensors have been checked against it.
struct StoredModule {
  PackedModule layout;
  const Tensor* codes;
  const Tensor* scales;

  /// `indices` holds one whole row.
  void read_indices(size_t row, std::span<uint8_t> indices) const {
    unpack_indices(codes->bytes(), layout.bits, row * indices.size(), indices);
  }

  std::vector<float> read_scales(size_t first_row, size_t rows) const {
    std::vector<float> values(rows * scales->columns());
    scales->read_rows(first_row, values);
    const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
    if (bad != values.end()) scales->fail_not_finite(first_row + (bad - values.begin()) / scales->columns());
    return values;
  }
};

}  // namespace bitfold::orbitquant
