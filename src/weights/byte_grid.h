// Small codebooks whose values are whole multiples of one power of two, and whose sums fit a byte, can be
// looked up in a CPU's registers.
#pragma once

#include <optional>
#include <span>

namespace bitfold {

constexpr bool fits_registers(size_t centroid_bits, size_t residual_bits) {
  return centroid_bits <= 10 && residual_bits <= 8;
}

/// The largest magnitude in a centroid, with or without any residual.
float reach_of(std::span<const float> centroids, std::span<const float> residuals, size_t vector_len);

/// The least power of two of which 127 span `reach`.
float byte_step_for(float reach);

/// Nothing unless the codebooks lie on such a grid.
std::optional<float> byte_step_of(std::span<const float> centroids, std::span<const float> residuals,
                                  size_t vector_len);

}  // namespace bitfold
