#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/orbitquant/codebook.h"
#include "kernels/vector_kernels.h"

namespace bitfold::orbitquant {

/// `Codebook::index_of` for whole rows, at one cost for any number of bits.
///
/// Values fall into equal buckets so narrow that none holds two boundaries. One comparison then settles the
/// index.
class Quantizer {
 public:
  /// A value of index i gives `codes[i]`.
  Quantizer(Codebook codebook, std::vector<int16_t> codes, Isa isa);
  /// A value gives its index.
  Quantizer(const Codebook& codebook, Isa isa);

  /// `Code` is uint8_t or int16_t.
  template <class Code>
  void apply(std::span<const float> values, Code* codes) const;

 private:
  struct Bucket {
    float boundary;
    std::array<int16_t, 2> codes;  ///< up to the boundary, and above it
  };

  Codebook codebook_;
  std::vector<int16_t> codes_;
  const VectorKernels& kernels_;
  float buckets_per_unit_ = 0;
  /// The middle one is for zero. Empty if the boundaries crowd too closely, as in some version 1 codebooks.
  std::vector<Bucket> buckets_;
};

}  // namespace bitfold::orbitquant
