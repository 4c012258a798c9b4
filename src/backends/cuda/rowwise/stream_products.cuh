// What a warp of the streaming kernel does: it multiplies some chunks of one tile of weights.
//
// Even one token goes through the tensor cores, which leaves the other units free to decode. Their eight
// columns hold four tokens, each as two planes of bytes or one of halves, so four cost no more than one.
#pragma once

#include <type_traits>

#include "backends/cuda/rowwise/codings.cuh"
#include "backends/cuda/rowwise/vectors.cuh"

namespace bitfold::cuda::rowwise {

constexpr int kMaxPassTokens = 4;
using TileSums = float[kMaxPassTokens][kTileRows];

struct Chunks {
  int first;
  int end;
};

/// The operands of the tokens that one pass over the weights serves.
struct Pass {
  const std::byte* data;
  size_t stride;
  int tokens;
};

/// Bytes of each codebook that a block copies into shared memory: all of them, or none.
struct Staging {
  int centroid_bytes = 0;
  int residual_bytes = 0;
};

template <class Coding>
class TileProduct {
 public:
  static constexpr int kPassTokens = kMaxPassTokens;
  static constexpr int kChunkColumns = Coding::kColumns;
  /// Chunks that are loaded before the first is used: as many as fit the registers.
  static constexpr int kDepth = 32 / (8 + 2 * Coding::kGroups);

  static size_t tiles(const Weights& weights) { return ceil_div(weights.rows, kTileRows); }

  __device__ TileProduct(const Weights& weights, const Staging& /*staging*/) : weights_(weights) {}

  __device__ Rows rows(int tile) const {
    return {tile * kTileRows, min(kTileRows, weights_.rows - tile * kTileRows)};
  }

  __device__ void fetch(int tile, Chunks chunks) const {
    const std::byte* row =
        weights_.codes + (tile * kTileRows + lane_index() % kTileRows) * weights_.rowwise.row_bytes;
#pragma unroll 1
    for (int chunk = chunks.first + lane_index() / kTileRows; chunk < chunks.end; chunk += 2) {
      prefetch(row + chunk * kChunkBytes);
    }
    if constexpr (Coding::kGroups > 0) {
      const uint32_t* groups = groups_of<Coding>(weights_, tile * kTileRows);
#pragma unroll 1
      for (int group = chunks.first * Coding::kGroups + lane_index(); group < chunks.end * Coding::kGroups;
           group += kWarpLanes) {
        prefetch(groups + group * kTileRows);
      }
    }
  }

  __device__ void multiply(int tile, Chunks chunks, const Pass& pass, TileSums& tile_sums) const {
    const int row = lane_index() / 4;
    const int quarter = lane_index() % 4;
    const std::byte* codes = weights_.codes + (tile * kTileRows + row) * weights_.rowwise.row_bytes +
                             chunks.first * kChunkBytes + 16 * quarter;
    const uint32_t* groups =
        groups_of<Coding>(weights_, tile * kTileRows + row) + chunks.first * kChunkGroupWords;
    const std::byte* operand = pass.data + min(row / 2, pass.tokens - 1) * pass.stride +
                               (Coding::kInteger ? row % 2 * (pass.stride / 2) : 0) +
                               chunks.first * Coding::kOperandBytes + Coding::operand_offset(quarter, 0);
    Sums sums{};
#pragma unroll 1
    for (int left = chunks.end - chunks.first; left > 0; left -= kDepth) {
      Chunk loaded[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i < left) loaded[i] = load_chunk(codes + i * kChunkBytes, groups + i * kChunkGroupWords);
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i < left) add_chunk(loaded[i], operand + i * Coding::kOperandBytes, sums);
      }
      codes += kDepth * kChunkBytes;
      groups += kDepth * kChunkGroupWords;
      operand += kDepth * Coding::kOperandBytes;
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      tile_sums[quarter][row + 8 * half] =
          Coding::kGroups > 0 ? sums.scaled[half]
                              : value_of(sums.chains[0], half) + value_of(sums.chains[1], half);
    }
  }

 private:
  static constexpr int kChunkGroupWords = Coding::kGroups * kTileRows;
  using Sum = std::conditional_t<Coding::kInteger, int, float>;

  /// A lane's share of a chunk, in a row of the tile's upper half and one of its lower half.
  struct Chunk {
    uint4 upper;
    uint4 lower;
    uint2 groups[Coding::kGroups > 0 ? Coding::kGroups : 1];
  };

  struct Sums {
    Sum chains[2][4];  ///< two, so that a product need not wait for the one before
    float scaled[2];
  };

  __device__ static float value_of(const Sum (&sums)[4], int half) {
    const auto low = static_cast<float>(sums[2 * half]);
    return Coding::kInteger ? low + 256 * static_cast<float>(sums[2 * half + 1]) : low;
  }

  __device__ Chunk load_chunk(const std::byte* codes, const uint32_t* groups) const {
    Chunk chunk{};
    load_once(codes, chunk.upper);
    load_once(codes + 8 * weights_.rowwise.row_bytes, chunk.lower);
    if constexpr (Coding::kGroups > 0) {
#pragma unroll
      for (int i = 0; i < Coding::kGroups; ++i)
        chunk.groups[i] = __ldg(reinterpret_cast<const uint2*>(groups + i * kTileRows));
    }
    return chunk;
  }

  __device__ void add_chunk(const Chunk& chunk, const std::byte* operand, Sums& sums) const {
    const auto column = [&](int step) { return load<uint2>(operand + Coding::operand_offset(0, step)); };
    const auto add_step = [&](Sum(&to)[4], int step, uint2 values) {
      mma(to, Coding::fragment(weights_, chunk.upper, step), Coding::fragment(weights_, chunk.lower, step),
          values);
    };
    if constexpr (Coding::kGroups == 0) {
#pragma unroll
      for (int step = 0; step < Coding::kSteps; ++step) add_step(sums.chains[step % 2], step, column(step));
    } else {
      constexpr int kGroupSteps = Coding::kSteps / Coding::kGroups;
      const uint2 ones = {0x01010101, 0x01010101};
#pragma unroll
      for (int group = 0; group < Coding::kGroups; ++group) {
        // A shift meets the sum of its group's operands, which is their product with a row of ones.
        Sum products[4] = {};
        Sum totals[4] = {};
#pragma unroll
        for (int step = group * kGroupSteps; step < (group + 1) * kGroupSteps; ++step) {
          const uint2 values = column(step);
          add_step(products, step, values);
          mma(totals, ones, ones, values);
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const float2 terms = from_halves(half == 0 ? chunk.groups[group].x : chunk.groups[group].y);
          sums.scaled[half] +=
              terms.x * static_cast<float>(products[2 * half] + 256 * products[2 * half + 1]);
          sums.scaled[half] -= terms.y * static_cast<float>(totals[0] + 256 * totals[1]);
        }
      }
    }
  }

  const Weights& weights_;
};

/// Looking up is all the work here, so tokens do not share it, and sums stay on the float units.
class VectorProduct {
 public:
  static constexpr int kPassTokens = 1;
  static constexpr int kChunkColumns = kWarpLanes;
  static constexpr int kDepth = 8;

  static size_t tiles(const Weights& weights) { return slice_tiles(weights); }

  /// The copies are complete after the block's next barrier.
  __device__ VectorProduct(const Weights& weights, const Staging& staging)
      : weights_(weights),
        residuals_(stage(weights.vectors.residuals, staging.residual_bytes, shared_memory())),
        centroids_(stage(weights.vectors.centroids, staging.centroid_bytes,
                         shared_memory() + staging.residual_bytes)) {}

  __device__ Rows rows(int tile) const { return rows_of_vector_tile(weights_, tile); }

  __device__ void fetch(int tile, Chunks chunks) const {
    const std::byte* row = weights_.codes + tile / weights_.vectors.slices * weights_.rowwise.row_bytes;
    const int chunk_bytes = 4 * weights_.rowwise.field_bits;
    const int byte = chunks.first * chunk_bytes + lane_index() * 64;
    if (byte < chunks.end * chunk_bytes) prefetch(row + byte);
  }

  __device__ void multiply(int tile, Chunks chunks, const Pass& pass, TileSums& tile_sums) const {
    const VectorColumns columns(weights_, centroids_, residuals_, tile);
    const auto* operand = reinterpret_cast<const uint16_t*>(pass.data) + lane_index();
    float sums[kSliceRows] = {};
    uint32_t next_fields[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) next_fields[i] = columns.field(min(chunks.first + i, chunks.end - 1));
    for (int first = chunks.first; first < chunks.end; first += kDepth) {
      uint32_t fields[kDepth];
      uint4 centroids[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        fields[i] = next_fields[i];
        centroids[i] = columns.centroid(fields[i]);
        next_fields[i] = columns.field(min(first + kDepth + i, chunks.end - 1));
      }
      if ((first - chunks.first) % 16 == 0) fetch(tile, {first + 16, min(first + 32, chunks.end)});
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        const uint4 vector = columns.with_residual(centroids[i], fields[i]);
        const float value = first + i < chunks.end ? from_halves(operand[(first + i) * kChunkColumns]).x : 0;
#pragma unroll
        for (int pair = 0; pair < kSliceRows / 2; ++pair) {
          const float2 two = from_halves(word_of(vector, pair));
          sums[2 * pair] += two.x * value;
          sums[2 * pair + 1] += two.y * value;
        }
      }
    }
#pragma unroll
    for (int row = 0; row < kSliceRows; ++row) {
      const float sum = sum_of_lanes(sums[row]);
      if (lane_index() == 0) tile_sums[0][row] = sum;
    }
  }

 private:
  __device__ static const std::byte* stage(const std::byte* codebook, int bytes, std::byte* copy) {
#pragma unroll 4
    for (int i = 16 * thread_index(); i < bytes; i += 16 * thread_count())
      store(copy + i, __ldg(reinterpret_cast<const uint4*>(codebook + i)));
    return bytes > 0 ? copy : codebook;
  }

  const Weights& weights_;
  const std::byte* residuals_;
  const std::byte* centroids_;
};

}  // namespace bitfold::cuda::rowwise
