#include "weights/byte_grid.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace bitfold {

float reach_of(std::span<const float> centroids, std::span<const float> residuals, size_t vector_len) {
  float reach = 0;
  for (size_t element = 0; element < vector_len; ++element) {
    for (const float sign : {-1.0F, 1.0F}) {
      const auto furthest = [&](std::span<const float> codebook) {
        float distance = 0;
        for (size_t i = element; i < codebook.size(); i += vector_len)
          distance = std::max(distance, sign * codebook[i]);
        return distance;
      };
      reach = std::max(reach, furthest(centroids) + furthest(residuals));
    }
  }
  return reach;
}

float byte_step_for(float reach) {
  int exponent = 0;
  const float fraction = std::frexp(reach / INT8_MAX, &exponent);
  return std::ldexp(fraction == 0.5F ? 0.5F : 1.0F, exponent);
}

std::optional<float> byte_step_of(std::span<const float> centroids, std::span<const float> residuals,
                                  size_t vector_len) {
  const float reach = reach_of(centroids, residuals, vector_len);
  const float step = byte_step_for(reach);
  const auto is_whole = [&](float value) { return std::nearbyint(value / step) * step == value; };
  const bool on_grid = std::isfinite(reach) && std::isnormal(step) &&
                       std::ranges::all_of(centroids, is_whole) && std::ranges::all_of(residuals, is_whole);
  return on_grid ? std::optional(step) : std::nullopt;
}

}  // namespace bitfold
