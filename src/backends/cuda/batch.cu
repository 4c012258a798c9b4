// The kernels on either side of a product that does not do all for itself.
#include <algorithm>

#include "backends/cuda/codings.cuh"
#include "backends/cuda/tokens.cuh"
#include "backends/cuda/vectors.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kMaxPrepareThreads = 1024;

struct PrepareTask {
  Source source;
  Preparation preparation;
  Operands operands;
  float* work;
  size_t work_stride;
};

/// A block for each token.
template <bool kIsPlain>
__global__ void __launch_bounds__(kMaxPrepareThreads)
    prepare_kernel(const __grid_constant__ PrepareTask task) {
  admit_next_kernel();
  const Preparation& preparation = task.preparation;
  fetch_constants(task.source, preparation);
  if (!kIsPlain) stage_levels(preparation);
  await_earlier_kernels();

  const int token = block_index();
  float* work = reinterpret_cast<float*>(shared_memory());
  TokenTerms terms;
  if constexpr (kIsPlain) {
    const Totals totals = totals_of_block(read_plain_token(task.source, preparation, token, work));
    terms = write_token<true>(task.source, preparation, totals, work, task.operands, token);
  } else {
    if (task.work != nullptr) work = task.work + token * task.work_stride;
    terms = prepare_token(task.source, preparation, task.operands, token, work);
  }
  if (thread_index() == 0) task.operands.terms[token] = terms;
}

struct DecodeTask {
  Weights weights;
  int chunks;  ///< in all
  bool as_bytes;
  std::byte* decoded;
};

__device__ inline uint2 in_order(uint2 even_and_odd) {
  const auto [even, odd] = even_and_odd;
  return {pick_bytes(even, odd, 0x5410), pick_bytes(even, odd, 0x7632)};
}

/// A warp for each chunk.
template <class Chunk>
__global__ void __launch_bounds__(kThreads) decode_kernel(const __grid_constant__ DecodeTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  if (grid_warp() >= task.chunks) return;
  const Weights& weights = task.weights;
  Chunk chunk;
  chunk.template read<FromGlobal>(weights.codes + size_t{1} * grid_warp() * Chunk::kBytes);
  const auto factors = chunk.factors();
  const int tile_chunks = weights.columns / kChunkColumns;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const size_t row = grid_warp() / tile_chunks * kTileRows + lane_index() / 4 + 8 * half;
    const size_t first =
        row * weights.columns + grid_warp() % tile_chunks * kChunkColumns + lane_index() % 4 * kLaneColumns;
    if (Chunk::kHasSignedTable && task.as_bytes) {
      const auto bytes = [&](int quad) { return chunk.bytes(weights, half, quad); };
      store(task.decoded + first, uint4{bytes(0), bytes(1), bytes(2), bytes(3)});
      store(task.decoded + first + 16, uint4{bytes(4), bytes(5), bytes(6), bytes(7)});
      continue;
    }
#pragma unroll
    for (int quad = 0; quad < kLaneQuads; quad += 2) {
      const uint2 left = in_order(chunk.halves(weights, factors, half, quad));
      const uint2 right = in_order(chunk.halves(weights, factors, half, quad + 1));
      store(task.decoded + 2 * (first + 4 * quad), uint4{left.x, left.y, right.x, right.y});
    }
  }
}

/// A warp for each chunk, and the grid's second axis for each slice.
template <int kWords, int kSliceRows>
__global__ void __launch_bounds__(kThreads) decode_vectors_kernel(const __grid_constant__ DecodeTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  if (grid_warp() >= task.chunks) return;
  const Weights& weights = task.weights;
  const Vectors& vectors = weights.vectors;
  FieldChunk<kWords> chunk;
  chunk.template read<FromGlobal>(weights.codes + size_t{1} * grid_warp() * FieldChunk<kWords>::kBytes);
  struct alignas(2 * kSliceRows) Entry {
    uint32_t pairs[kSliceRows / 2];
  };
  const Entry* centroids =
      reinterpret_cast<const Entry*>(vectors.centroids) + (block_row() << vectors.centroid_bits);
  const Entry* residuals =
      reinterpret_cast<const Entry*>(vectors.residuals) + block_row() * vectors.residual_count;
  Entry columns[kLaneFields];
#pragma unroll
  for (int i = 0; i < kLaneFields; ++i) {
    columns[i] = centroids[centroid_of(vectors, chunk.field(i))];
    const Entry residual = residuals[residual_of(vectors, chunk.field(i))];
#pragma unroll
    for (int pair = 0; pair < kSliceRows / 2; ++pair)
      columns[i].pairs[pair] = add_halves(columns[i].pairs[pair], residual.pairs[pair]);
  }

  const int tile_chunks = weights.columns / kVectorChunkColumns;
  const int vector_row = grid_warp() / tile_chunks * kTileVectors + lane_index() / 8;
  const int first_column = grid_warp() % tile_chunks * kVectorChunkColumns + lane_index() % 8 * kLaneFields;
#pragma unroll
  for (int place = 0; place < kSliceRows; ++place) {
    const auto two = [&](int i) {
      return pick_bytes(columns[i].pairs[place / 2], columns[i + 1].pairs[place / 2],
                        place % 2 == 0 ? 0x5410 : 0x7632);
    };
    if (const int row = row_of_vector(weights, vector_row, block_row(), place); row >= 0)
      store(task.decoded + 2 * (size_t{1} * row * weights.columns + first_column),
            uint4{two(0), two(2), two(4), two(6)});
  }
}

constexpr int kFinishTokens = 8;

struct FinishTask {
  Gemm gemm;
  Operands operands;
  Outputs outputs;
  int rows;
};

/// A thread for each row and a few tokens.
__global__ void __launch_bounds__(kThreads) finish_kernel(const __grid_constant__ FinishTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  const int row = grid_thread();
  if (row >= task.rows) return;
  const Outputs& outputs = task.outputs;
  const RowTerms terms = outputs.terms[row];
  const int first = block_row() * kFinishTokens;

  float values[kFinishTokens];
#pragma unroll
  for (int i = 0; i < kFinishTokens; ++i) {
    const int token = min(first + i, task.operands.tokens - 1);
    const uint32_t bits = task.gemm.sums[token * task.gemm.rows + row];
    const float sum =
        task.gemm.is_integer ? static_cast<float>(static_cast<int>(bits)) : __uint_as_float(bits);
    values[i] = (outputs.adds ? outputs.values[token * outputs.stride + row] : 0) +
                finish_output(outputs, terms, task.operands.terms[token], sum);
  }
#pragma unroll
  for (int i = 0; i < kFinishTokens; ++i) {
    if (first + i < task.operands.tokens) outputs.values[(first + i) * outputs.stride + row] = values[i];
  }
}

}  // namespace

bool is_plain(const Source& source, const Preparation& preparation) {
  const bool is_aligned =
      (reinterpret_cast<uintptr_t>(source.values) / sizeof(float) | source.stride | preparation.features) %
          4 ==
      0;
  return is_aligned && preparation.offsets == nullptr && preparation.routes == nullptr &&
         preparation.hadamard_block == 1 && preparation.rounding != device::Rounding::Direction &&
         (!source.is_gated || source.norm_weights == nullptr);
}

size_t work_floats(const Preparation& preparation) { return work_index(preparation.columns + 4); }

void prepare(Gpu& gpu, const Source& source, const Preparation& preparation, const Operands& operands,
             float* work) {
  // Few tokens leave the GPU idle, so each may have more threads.
  const bool few = static_cast<size_t>(operands.tokens) < gpu.traits().processors;
  const size_t threads = std::min<size_t>(round_up(ceil_div(preparation.features, few ? 4 : 16), kWarpLanes),
                                          few ? kMaxPrepareThreads : kMaxPrepareThreads / 2);
  const size_t floats = work_floats(preparation);
  const bool plain = gpu.traits().prefers_tiles && is_plain(source, preparation) && work == nullptr &&
                     operands.lifted_group == 0;
  launch(gpu, plain ? prepare_kernel<true> : prepare_kernel<false>,
         {static_cast<size_t>(operands.tokens), 1, threads, work != nullptr ? 0 : floats * sizeof(float)},
         {source, preparation, operands, work, floats});
}

void decode(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded) {
  if (weights.layout == Layout::Rowwise) return rowwise::unpack(gpu, weights, as_bytes, decoded);
  const bool has_vectors = weights.layout == Layout::Vectors;
  const size_t chunks = has_vectors ? vector_tiles(weights) * (weights.columns / kVectorChunkColumns)
                                    : ceil_div(weights.rows, kTileRows) * (weights.columns / kChunkColumns);
  const DecodeTask task{weights, static_cast<int>(chunks), as_bytes, decoded};
  Launch shape = for_warps(chunks, kThreads);
  if (has_vectors) {
    shape.block_rows = weights.vectors.slices;
    with_fields(weights.vectors, [&](auto words, auto slice_rows) {
      launch(gpu, decode_vectors_kernel<words, slice_rows>, shape, task);
    });
  } else {
    with_chunk(weights.coding, [&]<class Chunk>(std::type_identity<Chunk>) {
      launch(gpu, decode_kernel<Chunk>, shape, task);
    });
  }
}

void finish(Gpu& gpu, const Gemm& gemm, const Operands& operands, int rows, const Outputs& outputs) {
  launch(gpu, finish_kernel, {ceil_div(rows, kThreads), ceil_div(operands.tokens, kFinishTokens), kThreads},
         {gemm, operands, outputs, rows});
}

}  // namespace bitfold::cuda
