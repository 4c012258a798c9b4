// Integer kernels keep every index as it is, and stand small integers times one scale in for the centroids.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "weights/codebook.h"

namespace bitfold {

struct IntegerLevels {
  std::vector<int16_t> codes;  ///< one for each centroid
  float scale = 0;
  int largest_code = 0;
  /// The mean squared error of a quantized value, relative to its mean square. The errors of a layer's two
  /// sides add up to that of its output.
  double error = 0;
};

/// Each has larger codes and less error than the one before.
using LevelChoices = std::span<const IntegerLevels>;

/// The best that fit int8. Centroids that are such integers already are their own only choice.
LevelChoices int8_levels(const Codebook& codebook);

/// With codes of up to `limit`.
IntegerLevels finest_levels(const Codebook& codebook, int limit);

}  // namespace bitfold
