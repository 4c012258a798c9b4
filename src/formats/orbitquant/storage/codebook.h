// Lloyd-Max quantizers for one coordinate of a random unit vector.
#pragma once

#include "weights/codebook.h"

namespace bitfold::orbitquant {

/// For vectors of `width` coordinates, two or more. Version 1 stops short of convergence; version 2 does not.
Codebook solve_codebook(size_t width, size_t bits, size_t version);

/// Adds how often such a coordinate takes each centroid.
Codebook with_probabilities(Codebook codebook, size_t width);

}  // namespace bitfold::orbitquant
