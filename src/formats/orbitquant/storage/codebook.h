#pragma once

#include <cstddef>
#include <vector>

namespace bitfold::orbitquant {

/// A Lloyd-Max quantizer for one coordinate of a random unit vector.
struct Codebook {
  std::vector<float> centroids;   ///< ascending
  std::vector<float> boundaries;  ///< one between each two centroids

  /// A tie takes the lower index.
  size_t index_of(float value) const;
};

/// For vectors of `width` coordinates, two or more. Version 1 stops short of convergence; version 2 does not.
Codebook solve_codebook(size_t width, size_t bits, size_t version);

}  // namespace bitfold::orbitquant
