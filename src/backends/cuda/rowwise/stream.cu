// The product for a few tokens, which is bound by reading the weights.
//
// Each multiprocessor runs one block. Its warps form teams; a team takes a tile of rows, and its warps split
// the columns. A lone token is prepared by every block for itself, in shared memory, while the first weights
// are on their way: that costs less than another kernel would.
#include <algorithm>

#include "backends/cuda/rowwise/stream_products.cuh"
#include "backends/cuda/tokens.cuh"

namespace bitfold::cuda::rowwise {
namespace {

constexpr int kWarps = 16;

struct StreamTask : Multiplication {
  Staging staging;
  int tiles;
  int chunks;
  int team_warps;
  int warp_chunks;
};

// A block takes most of a multiprocessor's registers. Smaller ones, two to a multiprocessor, were slower.
template <class Product>
__global__ void __launch_bounds__(kWarps* kWarpLanes, 1)
    stream_kernel(const __grid_constant__ StreamTask task) {
  __shared__ TileSums warp_sums[kWarps];
  admit_next_kernel();
  const int warp = uniform(warp_index());
  const int blocks = static_cast<int>(gridDim.x);
  const int team_offset = warp / task.team_warps * blocks;
  const int member = warp % task.team_warps;
  const Chunks chunks = {member * task.warp_chunks, min((member + 1) * task.warp_chunks, task.chunks)};
  const bool prepares = task.operands.data == nullptr;

  const Product product(task.weights, task.staging);
  if (prepares) fetch_constants(task.source, task.preparation);
  if (prepares) stage_levels(task.preparation);
  if (const int tile = block_index() + team_offset; tile < task.tiles) {
    product.fetch(tile, {chunks.first, min(chunks.first + 2 * Product::kDepth, chunks.end)});
  }
  await_earlier_kernels();

  const int first_token = block_row() * Product::kPassTokens;
  Pass pass{nullptr, task.operands.stride, min(Product::kPassTokens, task.operands.tokens - first_token)};
  __shared__ TokenTerms token_terms[kMaxPassTokens];
  if (prepares) {
    std::byte* operand = shared_memory() + task.staging.centroid_bytes + task.staging.residual_bytes;
    auto* work = reinterpret_cast<float*>(operand + task.operands.stride);
    Operands own = task.operands;
    own.order = Order::Natural;
    own.data = operand;
    const TokenTerms terms = prepare_token(task.source, task.preparation, own, 0, work);
    if (thread_index() == 0) token_terms[0] = terms;
    pass.data = operand;
  } else {
    if (thread_index() < pass.tokens)
      token_terms[thread_index()] = task.operands.terms[first_token + thread_index()];
    pass.data = task.operands.data + first_token * pass.stride;
  }

  for (int round = block_index(); round < task.tiles; round += kWarps / task.team_warps * blocks) {
    const int tile = round + team_offset;
    const Rows rows = product.rows(tile);
    const int row = lane_index() % kTileRows;
    const bool finishes = tile < task.tiles && member == 0 && row < rows.count;
    if (finishes) prefetch(task.outputs.terms + rows.first + row);
    __syncthreads();
    if (tile < task.tiles) product.multiply(tile, chunks, pass, warp_sums[warp]);
    __syncthreads();
    for (int token = lane_index() / kTileRows; finishes && token < pass.tokens;
         token += kWarpLanes / kTileRows) {
      float* output = task.outputs.values + (first_token + token) * task.outputs.stride + rows.first + row;
      const float before = task.outputs.adds ? *output : 0;
      const RowTerms terms = task.outputs.terms[rows.first + row];
      float sum = 0;
      for (int i = 0; i < task.team_warps; ++i) sum += warp_sums[warp + i][token][row];
      *output = before + finish_output(task.outputs, terms, token_terms[token], sum);
    }
  }
}

/// The size of team that takes the fewest waits for memory, one after another.
size_t choose_team_warps(size_t block_tiles, size_t chunks, size_t depth) {
  const auto waits = [&](size_t warps) {
    return ceil_div(block_tiles * warps, kWarps) * (ceil_div(chunks, warps * depth) + 1);
  };
  size_t best = 1;
  for (size_t warps = 2; warps <= std::min<size_t>(kWarps, chunks); warps *= 2) {
    if (waits(warps) <= waits(best)) best = warps;
  }
  return best;
}

/// The residuals come first, since there are fewer of them.
Staging choose_staging(const Vectors& vectors, size_t room) {
  const auto take = [&](size_t entries) {
    const size_t bytes = entries * vectors.slices * sizeof(uint4);
    if (bytes > room) return 0;
    room -= bytes;
    return static_cast<int>(bytes);
  };
  const int residual_bytes = take(vectors.residual_count);
  return {take(size_t{1} << vectors.centroid_bits), residual_bytes};
}

template <class Product>
void launch_stream(Gpu& gpu, StreamTask task) {
  const size_t tiles = Product::tiles(task.weights);
  const size_t chunks = ceil_div(task.weights.columns, Product::kChunkColumns);
  const size_t blocks = std::min(tiles, gpu.traits().processors);
  const size_t team_warps = choose_team_warps(ceil_div(tiles, blocks), chunks, Product::kDepth);
  task.tiles = static_cast<int>(tiles);
  task.chunks = static_cast<int>(chunks);
  task.team_warps = static_cast<int>(team_warps);
  task.warp_chunks = static_cast<int>(ceil_div(chunks, team_warps));

  const size_t token_bytes = task.operands.data != nullptr
                                 ? 0
                                 : task.operands.stride + work_floats(task.preparation) * sizeof(float);
  if (task.weights.rowwise.codes == Codes::Vectors)
    task.staging = choose_staging(task.weights.vectors, gpu.traits().shared_bytes - token_bytes);
  launch(gpu, stream_kernel<Product>,
         {blocks, ceil_div(task.operands.tokens, Product::kPassTokens), size_t{kWarps} * kWarpLanes,
          token_bytes + task.staging.centroid_bytes + task.staging.residual_bytes},
         task);
}

}  // namespace

void stream(Gpu& gpu, const Multiplication& product) {
  if (product.weights.rowwise.codes == Codes::Vectors) return launch_stream<VectorProduct>(gpu, {product});
  with_coding(product.weights,
              [&]<class Coding>(Coding) { launch_stream<TileProduct<Coding>>(gpu, {product}); });
}

}  // namespace bitfold::cuda::rowwise
