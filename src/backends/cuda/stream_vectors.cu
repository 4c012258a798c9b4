// Streams the fields of vector codebooks. Looking them up is nearly all the work.
//
// A lane looks up a vector of its own, which the tensor cores take as two rows of two or four values. The
// token's value for it stands in a matrix of zeros, in just the columns that keep the vector's values apart.
// So a product scales 32 vectors, and adds them up in float32.
#include "backends/cuda/stream.cuh"
#include "backends/cuda/vectors.cuh"

namespace bitfold::cuda {
namespace {

/// A codebook in shared memory has a copy of each entry for each of the lanes that are served at once, so
/// that no two want the same bank. Larger ones have fewer copies, and the largest stay where they are.
struct Staging {
  constexpr Staging(int entries, int entry_bytes) {
    constexpr int kReplicatedBytes = 32 << 10;
    constexpr int kMostBytes = 64 << 10;
    if (entries > kMostBytes / entry_bytes) return;
    stride = entry_bytes;
    while (entries > 1 && stride < kCacheLineBytes && 2 * stride * entries <= kReplicatedBytes) stride *= 2;
    bytes = (entries * stride + kCacheLineBytes - 1) / kCacheLineBytes * kCacheLineBytes;
  }

  int stride = 0;
  int bytes = 0;
};

/// One lane's view of one slice of a codebook.
template <class Entry>
class Codebook {
 public:
  /// The copy is complete after the block's next barrier.
  __device__ Codebook(const std::byte* slices, int slice, int entries, int offset, int room)
      : first_(slices + size_t{1} * slice * entries * sizeof(Entry)), end_(offset) {
    const Staging staging(entries, sizeof(Entry));
    if (staging.bytes == 0 || offset + staging.bytes > room) return;
    auto* copy = reinterpret_cast<Entry*>(shared_memory() + offset);
    const int copies = staging.stride / static_cast<int>(sizeof(Entry));
    const int shift = __popc(copies - 1);
#pragma unroll 8
    for (int i = thread_index(); i < entries * copies; i += thread_count())
      copy[i] = __ldg(reinterpret_cast<const Entry*>(first_) + (i >> shift));
    first_ = reinterpret_cast<const std::byte*>(copy + (lane_index() & (copies - 1)));
    stride_ = staging.stride;
    end_ += staging.bytes;
  }

  __device__ int end() const { return end_; }
  __device__ Entry operator[](uint32_t index) const { return load<Entry>(first_ + size_t{index} * stride_); }

 private:
  const std::byte* first_;
  uint32_t stride_ = sizeof(Entry);
  int end_;
};

template <int kWords, int kSliceRows>
class VectorProduct {
 public:
  using Chunk = FieldChunk<kWords>;
  using Cursor = LinearCursor<Chunk>;

  static constexpr bool kCanPrepare = false;
  static constexpr OperandType kOperandType = OperandType::Halves;
  static constexpr Order kOrder = Order::Natural;
  static constexpr int kRows = kTileVectors * kSliceRows;
  static constexpr int kPassTokens = 1;
  static constexpr int kColumns = kVectorChunkColumns;
  static constexpr int kOperandBytes = 2 * kColumns;
  /// The widest fields leave no registers for a second chunk.
  static constexpr int kDepth = kWords < kMostFieldWords ? 2 : 1;

  __device__ VectorProduct(const Weights& weights, int own_bytes)
      : weights_(weights),
        residuals_(weights.vectors.residuals, slice(), weights.vectors.residual_count, 0, own_bytes),
        centroids_(weights.vectors.centroids, slice(), 1 << weights.vectors.centroid_bits, residuals_.end(),
                   own_bytes) {}

  __device__ int pass_index() const { return block_row() / weights_.vectors.slices; }

  __device__ int row_of(int tile, int place) const {
    return row_of_vector(weights_, tile * kTileVectors + place / kSliceRows, slice(), place % kSliceRows);
  }

  /// Of a product's eight columns, number 4h + 2j + e takes value 4h + e of the vectors of lanes 4j to 4j + 3
  /// in each eight, and value 4h + e + 2 in its lower row.
  __device__ static const std::byte* operand_of(const Pass& pass) {
    return pass.data + (lane_index() / 8 % 2 * 4 + lane_index() % 4) * sizeof(uint4);
  }

  __device__ void add(const Chunk& chunk, const std::byte* operand) {
    constexpr uint32_t kOne = 0x3C00;
    const uint32_t selector = kOne << lane_index() / 4 % 2 * 16;
    const bool takes_last_four = lane_index() >= 16;
    const auto values = load<uint4>(operand);
#pragma unroll
    for (int i = 0; i < kLaneFields; ++i) {
      const Entry centroid = centroids_[centroid_of(weights_.vectors, chunk.field(i))];
      const Entry residual = residuals_[residual_of(weights_.vectors, chunk.field(i))];
      const uint32_t value = repeat_half(word_of(values, i / 2), i % 2);
      if constexpr (kSliceRows == 8) {
        const uint2 column = {multiply_halves(value, takes_last_four ? 0 : selector),
                              multiply_halves(value, takes_last_four ? selector : 0)};
        mma(chains_[0], {centroid.x, centroid.z}, {centroid.y, centroid.w}, column);
        mma(chains_[1], {residual.x, residual.z}, {residual.y, residual.w}, column);
      } else {
        const uint32_t column = multiply_halves(value, selector);
        mma(chains_[i % 2], {centroid.x, residual.x}, {centroid.y, residual.y}, {column, column});
      }
    }
  }

  __device__ void take_sums(float* sums, int /*tokens*/) {
    const int first = lane_index() % 4 * 2;
    const bool holds_sums = lane_index() % 8 / 4 == 0 && first % 4 == 0 && first < kSliceRows;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float own = chains_[0][i] + chains_[1][i];
      const float sum = own + __shfl_xor_sync(kAllLanes, own, 5);
      if (holds_sums) sums[lane_index() / 8 * kSliceRows + first + i] = sum;
      chains_[0][i] = chains_[1][i] = 0;
    }
  }

 private:
  using Entry = std::conditional_t<kSliceRows == 8, uint4, uint2>;

  __device__ int slice() const { return block_row() % weights_.vectors.slices; }

  const Weights& weights_;
  Codebook<Entry> residuals_;
  Codebook<Entry> centroids_;
  float chains_[2][4] = {};
};

}  // namespace

void stream_vectors(Gpu& gpu, const Multiplication& product) {
  const Vectors& vectors = product.weights.vectors;
  const size_t room = gpu.traits().shared_bytes - kMostSumBytes - product.operands.stride;
  size_t staged = 0;
  for (const int entries : {vectors.residual_count, 1 << vectors.centroid_bits}) {
    const size_t bytes = Staging(entries, 2 * vectors.slice_rows).bytes;
    if (staged + bytes <= room) staged += bytes;
  }
  with_fields(vectors, [&](auto words, auto slice_rows) {
    launch_stream<VectorProduct<words, slice_rows>>(gpu, product, vector_tiles(product.weights), staged,
                                                    vectors.slices);
  });
}

}  // namespace bitfold::cuda
