// The fields of vector codebooks. tiles.h has the layout.
#pragma once

#include "backends/cuda/codings.cuh"

namespace bitfold::cuda {

inline size_t vector_tiles(const Weights& weights) {
  return ceil_div(weights.rows, size_t{1} * weights.vectors.length * kTileVectors);
}

/// The output row of a place in a slice of a vector, or -1 if it is padding.
__device__ inline int row_of_vector(const Weights& weights, int vector_row, int slice, int place) {
  const int within = slice * weights.vectors.slice_rows + place;
  const int row = vector_row * weights.vectors.length + within;
  return within < weights.vectors.length && row < weights.rows ? row : -1;
}

/// A lane's share of a chunk.
template <int kWords>
struct FieldChunk : LaneWords<kWords> {
  static constexpr int kBytes = 4 * kWords * kWarpLanes;

  /// `index` must be known when the code is compiled. The result has bits of the next field above it.
  __device__ uint32_t field(int index) const {
    const int bit = index * 4 * kWords;
    const uint32_t low = this->at[bit / 32];
    return bit % 32 + 4 * kWords <= 32 ? low >> bit % 32
                                       : __funnelshift_r(low, this->at[min(bit / 32 + 1, kWords - 1)], bit);
  }
};

__device__ inline uint32_t centroid_of(const Vectors& vectors, uint32_t field) {
  return field & ((1U << vectors.centroid_bits) - 1);
}

__device__ inline uint32_t residual_of(const Vectors& vectors, uint32_t field) {
  return field >> vectors.centroid_bits & (vectors.residual_count - 1);
}

/// Calls `body` with the constants of a lane's words and of a slice's rows.
template <int kWords = kFewestFieldWords, class Body>
void with_fields(const Vectors& vectors, const Body& body) {
  if constexpr (kWords <= kMostFieldWords) {
    if (vectors.lane_words != kWords) return with_fields<kWords + 1>(vectors, body);
    constexpr std::integral_constant<int, kWords> kConstant;
    vectors.slice_rows == 4 ? body(kConstant, std::integral_constant<int, 4>{})
                            : body(kConstant, std::integral_constant<int, 8>{});
  }
}

}  // namespace bitfold::cuda
