// The product for a few tokens, which is bound by reading the weights.
//
// Each multiprocessor runs one block, which takes a run of tiles. Its warps share out their chunks evenly,
// and meet only at the end. A block takes half of the registers, so that the next kernel's block can wait
// beside it, and have its own weights fetched into the L2 cache: memory is then never idle.
//
// A `Product` is what a warp does with one layout:
//
//   Cursor           reads chunks one after another
//   add, take_sums   multiply a chunk, and hand over a tile's sums as [token][row]
//   row_of           where a row of a tile goes
#pragma once

#include <algorithm>

#include "backends/cuda/codings.cuh"
#include "backends/cuda/tokens.cuh"

namespace bitfold::cuda {

constexpr int kStreamWarps = 16;
/// Of shared memory, for the sums and terms of a block's tiles.
constexpr size_t kMostTileBytes = 23 << 10;
static_assert(kMostTileBytes + kStreamWarps * sizeof(float[8][kTileRows]) + kCacheLineBytes <= kMostSumBytes);

/// The operands, in shared memory, of the tokens that one pass over the weights serves.
struct Pass {
  const std::byte* data;
  size_t stride;
  int tokens;
};

/// For chunks that lie one after another.
template <class Chunk>
class LinearCursor {
 public:
  __device__ LinearCursor(const Weights& weights, int chunk)
      : next_(weights.codes + size_t{1} * chunk * Chunk::kBytes) {}

  __device__ void fetch(int ahead, int count) const {
    prefetch_run(next_ + ahead * Chunk::kBytes, count * Chunk::kBytes);
  }
  __device__ void read(Chunk& chunk) {
    chunk.template read<FromGlobal>(next_);
    next_ += Chunk::kBytes;
  }

 private:
  const std::byte* next_;
};

struct StreamTask : Multiplication {
  /// Every block has `tiles`, and the first `longer_blocks` have one more.
  int tiles;
  int longer_blocks;
  int chunks;  ///< of a tile
  /// How many chunks ahead of a warp are on their way to the L2 cache.
  int lead;
  /// Where things start in shared memory. The product's own come first.
  int terms_offset;
  int sums_offset;
  int operand_offset;
  int pass_tokens;
};

template <class Product>
__device__ inline void multiply_run(Product& product, typename Product::Cursor& cursor,
                                    typename Product::Chunk (&ring)[Product::kDepth], const StreamTask& task,
                                    const Pass& pass, int first, int count, float* sums) {
  constexpr int kDepth = Product::kDepth;
  const std::byte* operand = product.operand_of(pass);
  int chunk = first % task.chunks;
#pragma unroll 1
  for (int left = count; left > 0; left -= kDepth) {
    if (const int unfetched = left - kDepth - task.lead; unfetched > 0)
      cursor.fetch(task.lead, min(unfetched, kDepth));
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      if (i >= left) break;
      product.add(ring[i], operand + chunk * Product::kOperandBytes);
      if (i + kDepth < left) cursor.read(ring[i]);
      if (++chunk < task.chunks && i + 1 < left) continue;
      product.take_sums(sums, pass.tokens);
      sums += pass.tokens * Product::kRows;
      chunk = 0;
    }
  }
}

template <class Product>
__global__ void __launch_bounds__(kStreamWarps* kWarpLanes, kKernelsAtOnce)
    stream_kernel(const __grid_constant__ StreamTask task) {
  constexpr int kRows = Product::kRows;
  const int first_tile = block_index() * task.tiles + min(block_index(), task.longer_blocks);
  const int tiles = task.tiles + (block_index() < task.longer_blocks ? 1 : 0);
  const int warp_chunks = (tiles * task.chunks + kStreamWarps - 1) / kStreamWarps;
  const int warp = uniform(warp_index());
  const int first = min(warp * warp_chunks, tiles * task.chunks);
  const int count = min(warp_chunks, tiles * task.chunks - first);
  typename Product::Cursor cursor(task.weights, first_tile * task.chunks + first);
  if (count > 0 && task.lead > 0) cursor.fetch(0, min(count, Product::kDepth + task.lead));

  Product product(task.weights, task.terms_offset);
  auto* row_terms = reinterpret_cast<RowTerms*>(shared_memory() + task.terms_offset);
  for (int i = thread_index(); i < tiles * kRows; i += thread_count())
    row_terms[i] = task.outputs.terms[max(product.row_of(first_tile + i / kRows, i % kRows), 0)];
  const bool prepares = Product::kCanPrepare && task.operands.data == nullptr;
  if (prepares) fetch_constants(task.source, task.preparation);
  await_earlier_kernels();
  // Any sooner, and the next kernel's blocks would crowd on whichever multiprocessors came free first.
  admit_next_kernel();

  std::byte* operand = shared_memory() + task.operand_offset;
  auto* work = reinterpret_cast<float*>(operand + task.operands.stride);
  Totals totals{};
  if (prepares) totals = read_plain_token(task.source, task.preparation, 0, work);
  typename Product::Chunk ring[Product::kDepth];
#pragma unroll
  for (int i = 0; i < Product::kDepth; ++i) {
    if (i < count) cursor.read(ring[i]);
  }

  const int first_token = product.pass_index() * task.pass_tokens;
  const Pass pass{operand, task.operands.stride, min(task.pass_tokens, task.operands.tokens - first_token)};
  __shared__ TokenTerms token_terms[Product::kPassTokens];
  if (prepares) {
    const Operands own{Product::kOperandType, Product::kOrder, 1, task.operands.columns, 0,
                       pass.stride,           operand};
    const TokenTerms terms =
        write_token<true>(task.source, task.preparation, totals_of_block(totals), work, own, 0);
    if (thread_index() == 0) token_terms[0] = terms;
  } else {
    if (thread_index() < pass.tokens)
      token_terms[thread_index()] = task.operands.terms[first_token + thread_index()];
    const std::byte* prepared = task.operands.data + first_token * pass.stride;
#pragma unroll 2
    for (size_t i = sizeof(uint4) * thread_index(); i < pass.tokens * pass.stride;
         i += sizeof(uint4) * thread_count())
      store(operand + i, load<uint4>(prepared + i));
  }
  __syncthreads();

  // A warp's sums for a tile go to the place that is the sum of their numbers, which no other pair has.
  auto* sums = reinterpret_cast<float*>(shared_memory() + task.sums_offset);
  const int tile_sums = pass.tokens * kRows;
  multiply_run(product, cursor, ring, task, pass, first, count,
               sums + (warp + first / task.chunks) * tile_sums);
  __syncthreads();

  for (int i = thread_index(); i < tiles * kRows; i += thread_count()) {
    const int tile = i / kRows;
    const int row = product.row_of(first_tile + tile, i % kRows);
    const int first_warp = tile * task.chunks / warp_chunks;
    for (int token = 0; row >= 0 && token < pass.tokens; ++token) {
      float sum = 0;
      for (int from = first_warp; from * warp_chunks < (tile + 1) * task.chunks; ++from)
        sum += sums[(from + tile) * tile_sums + token * kRows + i % kRows];
      write_if(true, task.outputs.adds,
               task.outputs.values + (first_token + token) * task.outputs.stride + row,
               finish_output(task.outputs, row_terms[i], token_terms[token], sum));
    }
  }
}

/// `own_bytes` of shared memory are the product's. Each of its `parts` takes a pass of its own.
template <class Product>
void launch_stream(Gpu& gpu, const Multiplication& product, size_t tiles, size_t own_bytes = 0,
                   size_t parts = 1) {
  constexpr size_t kLeadBytes = 4096;
  const Operands& operands = product.operands;
  const size_t room = gpu.traits().shared_bytes - kMostSumBytes - own_bytes;
  const size_t passes =
      ceil_div(operands.tokens, std::min<size_t>(Product::kPassTokens, room / operands.stride));
  const size_t pass_tokens = ceil_div(operands.tokens, passes);
  const size_t sum_bytes = pass_tokens * Product::kRows * sizeof(float);
  const size_t term_bytes = Product::kRows * sizeof(RowTerms);
  const size_t fewest_blocks = ceil_div(tiles, kMostTileBytes / (sum_bytes + term_bytes));
  const size_t blocks = std::min(tiles, round_up(fewest_blocks, gpu.traits().processors));
  const size_t most_tiles = ceil_div(tiles, blocks);

  const size_t sums_offset = own_bytes + most_tiles * term_bytes;
  const size_t operand_offset =
      round_up(sums_offset + (most_tiles + kStreamWarps) * sum_bytes, kCacheLineBytes);
  const size_t work_bytes = operands.data == nullptr ? product.preparation.columns * sizeof(float) : 0;
  launch(gpu, stream_kernel<Product>,
         {blocks, parts * passes, size_t{kStreamWarps} * kWarpLanes,
          operand_offset + pass_tokens * operands.stride + work_bytes},
         {product, static_cast<int>(tiles / blocks), static_cast<int>(tiles % blocks),
          product.weights.columns / Product::kColumns, static_cast<int>(kLeadBytes / Product::Chunk::kBytes),
          static_cast<int>(own_bytes), static_cast<int>(sums_offset), static_cast<int>(operand_offset),
          static_cast<int>(pass_tokens)});
}

}  // namespace bitfold::cuda
