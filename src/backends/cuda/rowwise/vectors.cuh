// Vector codebooks. A tile is one slice of one row of vectors, and a chunk is 32 columns: one for each lane.
#pragma once

#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"
#include "base/arithmetic.h"

namespace bitfold::cuda::rowwise {

struct Rows {
  int first;
  int count;
};

inline size_t slice_tiles(const Weights& weights) {
  return ceil_div(weights.rows, weights.vectors.length) * weights.vectors.slices;
}

/// Past the end of the matrix, the count may be negative.
__device__ inline Rows rows_of_vector_tile(const Weights& weights, int tile) {
  const Vectors& vectors = weights.vectors;
  const int within = tile % vectors.slices * kSliceRows;
  const int first = tile / vectors.slices * vectors.length + within;
  return {first, min(min(kSliceRows, vectors.length - within), weights.rows - first)};
}

/// One lane's view of a tile. A chunk's fields fill whole words, so the lane's is at the same place in each.
class VectorColumns {
 public:
  /// The codebooks may be copies of those of `weights`.
  __device__ VectorColumns(const Weights& weights, const std::byte* centroids, const std::byte* residuals,
                           int tile)
      : vectors_(weights.vectors),
        field_bits_(weights.rowwise.field_bits),
        words_(reinterpret_cast<const uint32_t*>(weights.codes +
                                                 tile / vectors_.slices * weights.rowwise.row_bytes) +
               lane_index() * field_bits_ / 32),
        centroids_(reinterpret_cast<const uint4*>(centroids) +
                   (tile % vectors_.slices << vectors_.centroid_bits)),
        residuals_(reinterpret_cast<const uint4*>(residuals) +
                   tile % vectors_.slices * vectors_.residual_count) {}

  /// It has bits of the next field above it.
  __device__ uint32_t field(int chunk) const {
    const uint32_t* words = words_ + chunk * field_bits_;
    return __funnelshift_r(__ldg(words), __ldg(words + 1), lane_index() * field_bits_);
  }

  __device__ uint4 centroid(uint32_t field) const {
    return centroids_[field & ((1U << vectors_.centroid_bits) - 1)];
  }

  __device__ uint4 with_residual(const uint4& centroid, uint32_t field) const {
    const uint4 residual = residuals_[field >> vectors_.centroid_bits & (vectors_.residual_count - 1)];
    return {add_halves(centroid.x, residual.x), add_halves(centroid.y, residual.y),
            add_halves(centroid.z, residual.z), add_halves(centroid.w, residual.w)};
  }

 private:
  const Vectors& vectors_;
  int field_bits_;
  const uint32_t* words_;
  const uint4* centroids_;
  const uint4* residuals_;
};

}  // namespace bitfold::cuda::rowwise
