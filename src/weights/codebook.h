#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

namespace bitfold {

/// The values that scalar codes stand for.
struct Codebook {
  std::vector<float> centroids;  ///< ascending, and at most 256
  /// One between each two centroids. Only rounding needs them.
  std::vector<float> boundaries{};
  /// How often each centroid occurs, for a back end that approximates them. Empty: equally often.
  std::vector<double> probabilities{};

  /// A tie takes the lower index.
  size_t index_of(float value) const {
    return std::ranges::lower_bound(boundaries, value) - boundaries.begin();
  }
};

using CodebookPtr = std::shared_ptr<const Codebook>;

}  // namespace bitfold
