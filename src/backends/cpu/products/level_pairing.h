// Which integers stand in for the centroids on the two sides of a product.
#pragma once

#include <optional>

#include "backends/integer_levels.h"
#include "simd/byte_products.h"

namespace bitfold {

/// For matrices that share an input.
struct LevelPairing {
  const IntegerLevels* activations;  ///< null if they need more than a byte
  std::vector<const IntegerLevels*> weights;
};

/// Prefers codes small enough for `Dot::Bytes`, unless they would cost too much accuracy.
LevelPairing pair_levels(LevelChoices activations, std::span<const LevelChoices> weights,
                         ByteProducts products);

/// Against weights of up to 4 bits, fine codes may be narrowed to bytes with a scale for each token. A
/// token's peak is well below the codebook's, so that is finer than any one choice of levels. Gives the
/// bytes' `InputRounding::largest_pair`, or nothing if the layer would stray 0.01 from its definition.
std::optional<int> narrowed_pair_limit(const LevelPairing& pairing, size_t width, ByteProducts products);

}  // namespace bitfold
