// Streams tiles of codes, and plain rows.
//
// Even one token goes through the tensor cores, which leaves the other units free to decode. Their eight
// columns hold eight tokens as halves, or four as two planes of bytes, and those cost no more than one.
#include "backends/cuda/stream.cuh"

namespace bitfold::cuda {
namespace {

/// A lane's share of `kRowChunkBytes` of 16 rows, which takes turns with the other lanes' as a token's does.
template <bool kIsInteger>
struct RowChunk {
  static constexpr int kBytes = kTileRows * kRowChunkBytes;
  static constexpr int kRegisters = 16;
  static constexpr bool kSumsIntegers = kIsInteger;
  static constexpr bool kHasFactors = false;
  static constexpr bool kHasSplitTable = false;

  __device__ int factors() const { return 0; }
  __device__ uint32_t bytes(const Weights& /*weights*/, int half, int quad) const {
    return word_of(pieces[half][quad / 4], quad % 4);
  }
  __device__ uint2 halves(const Weights& weights, int /*factors*/, int half, int quad) const {
    return {bytes(weights, half, 2 * quad), bytes(weights, half, 2 * quad + 1)};
  }

  uint4 pieces[2][2];
};

template <class Chunk>
class RowCursor {
 public:
  __device__ RowCursor(const Weights& weights, int chunk)
      : row_bytes_(Chunk::kSumsIntegers ? weights.columns : 2 * weights.columns),
        byte_(chunk % (row_bytes_ / kRowChunkBytes) * kRowChunkBytes),
        row_(weights.codes + lane_index() % 4 * 16 +
             size_t{1} * row_bytes_ *
                 (chunk / (row_bytes_ / kRowChunkBytes) * kTileRows + lane_index() / 4)) {}

  /// It stops at the end of the tile.
  __device__ void fetch(int ahead, int count) const {
    const int quarter = lane_index() % 4;
    const std::byte* line = row_ + quarter / 2 * 8 * row_bytes_ + quarter % 2 * 48;
    const int end = min(byte_ + (ahead + count) * kRowChunkBytes, row_bytes_);
#pragma unroll 1
    for (int byte = byte_ + ahead * kRowChunkBytes; byte < end; byte += kRowChunkBytes) prefetch(line + byte);
  }

  __device__ void read(Chunk& chunk) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      load_once(row_ + (i / 2 * 8 * row_bytes_ + byte_ + i % 2 * 64), chunk.pieces[i / 2][i % 2]);
    byte_ += kRowChunkBytes;
    if (byte_ < row_bytes_) return;
    byte_ = 0;
    row_ += kTileRows * row_bytes_;
  }

 private:
  int row_bytes_;
  int byte_;
  const std::byte* row_;
};

template <class ChunkType, bool kIsTiled>
class TileProduct {
 public:
  using Chunk = ChunkType;
  using Cursor = std::conditional_t<kIsTiled, LinearCursor<Chunk>, RowCursor<Chunk>>;

  static constexpr bool kIsInteger = Chunk::kSumsIntegers;
  static constexpr bool kCanPrepare = true;
  static constexpr OperandType kOperandType = kIsInteger ? OperandType::Words : OperandType::Halves;
  static constexpr Order kOrder = kIsTiled ? Order::Lanes : Order::Natural;
  static constexpr int kRows = kTileRows;
  static constexpr int kPassTokens = kIsInteger ? 4 : 8;
  static constexpr int kOperandBytes = !kIsTiled    ? kRowChunkBytes
                                       : kIsInteger ? kChunkColumns
                                                    : 2 * kChunkColumns;
  static constexpr int kColumns = kIsInteger ? kOperandBytes : kOperandBytes / 2;
  /// Chunks that are being loaded at once: as many as fit the registers.
  static constexpr int kDepth = std::min(24 / Chunk::kRegisters, kIsInteger ? 4 : 2);

  __device__ TileProduct(const Weights& weights, int /*own_bytes*/) : weights_(weights) {}

  __device__ static int pass_index() { return block_row(); }

  __device__ int row_of(int tile, int place) const {
    return tile * kRows + place < weights_.rows ? tile * kRows + place : -1;
  }

  __device__ static const std::byte* operand_of(const Pass& pass) {
    const int column = lane_index() / 4;
    const int token = min(kIsInteger ? column / 2 : column, pass.tokens - 1);
    return pass.data + token * pass.stride + (kIsInteger ? column % 2 * (pass.stride / 2) : 0) +
           lane_index() % 4 * 16;
  }

  __device__ void add(const Chunk& chunk, const std::byte* operand) {
    if constexpr (kIsInteger && Chunk::kHasFactors) {
      add_scaled(chunk, operand);
    } else {
      [[maybe_unused]] const auto factors = chunk.factors();
      for_each_step(operand, [&](int step, uint2 values) {
        if constexpr (kSumsSides) {
          const auto sides = [&](int i) { return chunk.sides(weights_, i / 2, 2 * step + i % 2); };
          mma(chains_[0], {sides(0).y, sides(1).y}, {sides(2).y, sides(3).y}, values);
          mma(chains_[1], {sides(0).x, sides(1).x}, {sides(2).x, sides(3).x}, values);
        } else if constexpr (kIsInteger) {
          mma(chains_[step % 2], bytes(chunk, 0, step), bytes(chunk, 1, step), values);
        } else {
          mma(chains_[step % 2], chunk.halves(weights_, factors, 0, step),
              chunk.halves(weights_, factors, 1, step), values);
        }
      });
    }
  }

  __device__ void take_sums(float* sums, int tokens) {
    const int quarter = lane_index() % 4;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      float* row = sums + lane_index() / 4 + 8 * half;
      const auto sum = [&](int i) {
        return static_cast<float>(chains_[0][2 * half + i] +
                                  (kSumsSides ? -1 : 1) * chains_[1][2 * half + i]);
      };
      if constexpr (kIsInteger) {
        if (quarter < tokens)
          row[quarter * kRows] = Chunk::kHasFactors ? scaled_[half] : sum(0) + 256 * sum(1);
      } else {
        if (2 * quarter < tokens) row[2 * quarter * kRows] = sum(0);
        if (2 * quarter + 1 < tokens) row[(2 * quarter + 1) * kRows] = sum(1);
      }
      scaled_[half] = 0;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) chains_[i / 4][i % 4] = 0;
  }

 private:
  /// The tensor cores have time to spare, so one chain has the levels above zero, and one those below.
  static constexpr bool kSumsSides = kIsInteger && Chunk::kHasSplitTable;

  template <class Step>
  __device__ static void for_each_step(const std::byte* operand, const Step& step) {
#pragma unroll
    for (int piece = 0; piece < kOperandBytes / 64; ++piece) {
      const auto values = load<uint4>(operand + 64 * piece);
      step(2 * piece, uint2{values.x, values.y});
      step(2 * piece + 1, uint2{values.z, values.w});
    }
  }

  __device__ uint2 bytes(const Chunk& chunk, int half, int step) const {
    return {chunk.bytes(weights_, half, 2 * step), chunk.bytes(weights_, half, 2 * step + 1)};
  }

  /// A shift meets the sum of the chunk's operands, which is their product with a row of ones.
  __device__ void add_scaled(const Chunk& chunk, const std::byte* operand) {
    const uint2 ones = {0x01010101, 0x01010101};
    int products[4] = {};
    int totals[4] = {};
    for_each_step(operand, [&](int step, uint2 values) {
      mma(products, bytes(chunk, 0, step), bytes(chunk, 1, step), values);
      mma(totals, ones, ones, values);
    });
    const float2 scales = from_halves(chunk.factors().scales[0]);
    const float2 shifts = from_halves(chunk.factors().shifts[0]);
    const auto joined = [](const int(&planes)[4], int half) {
      return static_cast<float>(planes[2 * half] + 256 * planes[2 * half + 1]);
    };
    scaled_[0] += scales.x * kCodeUnit * joined(products, 0) + shifts.x * joined(totals, 0);
    scaled_[1] += scales.y * kCodeUnit * joined(products, 1) + shifts.y * joined(totals, 0);
  }

  const Weights& weights_;
  /// Two, so that a product need not wait for the one before.
  std::conditional_t<kIsInteger, int, float> chains_[2][4] = {};
  float scaled_[2] = {};
};

}  // namespace

void stream_tiles(Gpu& gpu, const Multiplication& product) {
  const size_t tiles = ceil_div(product.weights.rows, kTileRows);
  if (product.weights.layout == Layout::Halves)
    return launch_stream<TileProduct<RowChunk<false>, false>>(gpu, product, tiles);
  if (product.weights.layout == Layout::Bytes)
    return launch_stream<TileProduct<RowChunk<true>, false>>(gpu, product, tiles);
  with_chunk(product.weights.coding, [&]<class Chunk>(std::type_identity<Chunk>) {
    launch_stream<TileProduct<Chunk, true>>(gpu, product, tiles);
  });
}

}  // namespace bitfold::cuda
