#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "simd/isa.h"
#include "weights/codebook.h"

namespace bitfold {

/// `Codebook::index_of` for whole rows.
///
/// Up to 4 bits, vectors of values meet every boundary. Beyond that, values fall into equal buckets so narrow
/// that none holds two boundaries, and one comparison settles the index.
class CodebookQuantizer {
 public:
  /// A value of index i gives `levels[i]`.
  CodebookQuantizer(const Codebook& codebook, std::vector<int16_t> levels, Isa isa);
  /// A value gives its index.
  CodebookQuantizer(const Codebook& codebook, Isa isa);

  void apply(std::span<const float> values, int16_t* codes) const;
  /// For levels that fit.
  void apply(std::span<const float> values, uint8_t* codes) const;

 private:
  struct Bucket {
    float boundary;
    std::array<int16_t, 2> levels;  ///< up to the boundary, and above it
  };

  std::vector<float> boundaries_;
  std::vector<int16_t> levels_;
  Isa isa_;
  float buckets_per_unit_ = 0;
  /// The middle one is for zero. Also empty if the boundaries crowd too closely.
  std::vector<Bucket> buckets_;
};

}  // namespace bitfold
