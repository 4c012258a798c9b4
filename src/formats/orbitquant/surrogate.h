// Integer kernels keep every index as it is, and stand small integers times one scale in for the centroids.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "formats/orbitquant/storage/codebook.h"
#include "simd/byte_products.h"

namespace bitfold::orbitquant {

struct Surrogate {
  std::vector<int16_t> codes;  ///< one for each centroid
  float scale = 0;
  int largest_code = 0;
  /// The mean squared error of a quantized coordinate, relative to its mean square. The errors of a layer's
  /// two sides add up to that of its output.
  double error = 0;
};

/// A codebook's best int8 surrogates: each has larger codes and less error than the one before.
using Surrogates = std::vector<Surrogate>;

Surrogates find_surrogates(const Codebook& codebook, size_t width);

/// The widest input for which 8-bit codes cannot overflow the integer product.
constexpr size_t kMaxIntegerWidth = size_t{1} << 17;

/// With codes of up to 16 bits, as large as a token of `width` values allows.
Surrogate fine_surrogate(const Codebook& codebook, size_t width);

/// Surrogates for matrices that share an input.
struct Pairing {
  const Surrogate* activations;  ///< null if they need a `fine_surrogate`
  std::vector<const Surrogate*> weights;
};

/// Prefers codes small enough for `Dot::Bytes`, unless they would cost too much accuracy.
Pairing pair_surrogates(const Surrogates& activations, std::span<const Surrogates* const> weights,
                        ByteProducts products);

/// Against weights of up to 4 bits, fine codes may be narrowed to bytes with a scale for each token. A
/// token's peak is well below the codebook's, so that is finer than any one surrogate. Gives the bytes'
/// `InputRounding::largest_pair`, or nothing if the layer would not stay within 0.01 of its definition.
std::optional<int> narrowed_pair_limit(const Pairing& pairing, size_t width, ByteProducts products);

}  // namespace bitfold::orbitquant
