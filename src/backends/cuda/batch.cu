// The kernels on either side of a library's matrix product.
#include <algorithm>

#include "backends/cuda/blocks.cuh"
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
__global__ void __launch_bounds__(kMaxPrepareThreads)
    prepare_kernel(const __grid_constant__ PrepareTask task) {
  admit_next_kernel();
  const float* codebook = fetch_constants(task.source, task.preparation);
  await_earlier_kernels();
  const int token = block_index();
  float* work =
      task.work != nullptr ? task.work + token * task.work_stride : reinterpret_cast<float*>(shared_memory());
  const TokenTerms terms = prepare_token(task.source, task.preparation, task.operands, codebook, token, work,
                                         task.operands.data + token * task.operands.stride);
  if (thread_index() == 0) task.operands.terms[token] = terms;
}

struct DecodeTask {
  Weights weights;
  bool as_bytes;
  std::byte* decoded;
};

/// Four int8 codes as `scale * code - shift`, in halves.
__device__ inline uint2 widen_codes(uint32_t codes, float2 terms) {
  const auto value = [&](int byte) {
    return terms.x * static_cast<float>(static_cast<int8_t>(codes >> 8 * byte)) - terms.y;
  };
  return {to_halves(value(0), value(1)), to_halves(value(2), value(3))};
}

/// A thread for each quarter of a chunk.
template <class Coding>
__global__ void __launch_bounds__(kThreads) decode_kernel(const __grid_constant__ DecodeTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  const Weights& weights = task.weights;
  const int chunks = weights.columns / Coding::kColumns;
  const int quarter = grid_thread() % 4;
  const int chunk = grid_thread() / 4 % chunks;
  const int row = grid_thread() / 4 / chunks;
  if (row >= weights.rows) return;

  const uint4 codes = load_once(weights.codes + row * weights.row_bytes + chunk * kChunkBytes + 16 * quarter);
  const size_t first_byte = (size_t{1} * row * chunks + chunk) * Coding::kOperandBytes;
#pragma unroll
  for (int step = 0; step < Coding::kSteps; ++step) {
    const uint2 fragment = Coding::fragment(weights, codes, step);
    const size_t byte = first_byte + Coding::operand_offset(quarter, step);
    if (!Coding::kInteger || task.as_bytes) {
      store(task.decoded + byte, fragment);
      continue;
    }
    float2 terms = {1, 0};
    if constexpr (Coding::kGroups > 0) {
      const int group = chunk * Coding::kGroups + step / (Coding::kSteps / Coding::kGroups);
      terms = from_halves(__ldg(groups_of<Coding>(weights, row) + group * kTileRows));
    }
    const uint2 first = widen_codes(fragment.x, terms);
    const uint2 second = widen_codes(fragment.y, terms);
    store(task.decoded + 2 * byte, uint4{first.x, first.y, second.x, second.y});
  }
}

/// A warp for each chunk of a tile.
__global__ void __launch_bounds__(kThreads) decode_vectors_kernel(const __grid_constant__ DecodeTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  const Weights& weights = task.weights;
  const int tile = block_index();
  const int column = block_row() * kThreads + thread_index();
  if (column >= weights.columns) return;

  const VectorColumns columns(weights, weights.vectors.centroids, weights.vectors.residuals, tile);
  const uint32_t field = columns.field(column / kWarpLanes);
  const uint4 vector = columns.with_residual(columns.centroid(field), field);
  const Rows rows = rows_of_vector_tile(weights, tile);
  auto* halves = reinterpret_cast<uint16_t*>(task.decoded) + column;
#pragma unroll
  for (int i = 0; i < kSliceRows; ++i) {
    if (i < rows.count)
      halves[size_t{1} * (rows.first + i) * weights.columns] =
          static_cast<uint16_t>(word_of(vector, i / 2) >> i % 2 * 16);
  }
}

/// A thread for each eight weights of a row.
__global__ void __launch_bounds__(kThreads) decode_blocks_kernel(const __grid_constant__ DecodeTask task) {
  admit_next_kernel();
  await_earlier_kernels();
  const int row = block_index();
  const int column = (block_row() * kThreads + thread_index()) * kLaneColumns;
  if (column >= task.weights.columns) return;
  float values[kLaneColumns];
  decode_eight(task.weights, row, column, values);
  store(task.decoded + 2 * (size_t{1} * row * task.weights.columns + column),
        uint4{to_halves(values[0], values[1]), to_halves(values[2], values[3]),
              to_halves(values[4], values[5]), to_halves(values[6], values[7])});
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

size_t work_floats(const Preparation& preparation) { return work_index(preparation.columns + 4); }

void prepare(Gpu& gpu, const Source& source, const Preparation& preparation, const Operands& operands,
             float* work) {
  // Few tokens leave the GPU idle, so each may have more threads.
  const bool few = static_cast<size_t>(operands.tokens) < gpu.traits().processors;
  const size_t threads = std::min<size_t>(round_up(ceil_div(preparation.features, few ? 4 : 16), kWarpLanes),
                                          few ? kMaxPrepareThreads : kMaxPrepareThreads / 2);
  const size_t floats = work_floats(preparation);
  launch(gpu, prepare_kernel,
         {static_cast<size_t>(operands.tokens), 1, threads, work != nullptr ? 0 : floats * sizeof(float)},
         {source, preparation, operands, work, floats});
}

void decode(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded) {
  const DecodeTask task{weights, as_bytes, decoded};
  if (weights.layout == Layout::Vectors) {
    return launch(gpu, decode_vectors_kernel,
                  {vector_tiles(weights), ceil_div(weights.columns, kThreads), kThreads}, task);
  }
  if (weights.layout == Layout::Blocks) {
    return launch(gpu, decode_blocks_kernel,
                  {static_cast<size_t>(weights.rows),
                   ceil_div(weights.columns, size_t{kThreads} * kLaneColumns), kThreads},
                  task);
  }
  with_coding(weights.layout, [&]<class Coding>(Coding) {
    if constexpr (Coding::kBits < 16) {
      launch(gpu, decode_kernel<Coding>,
             {ceil_div(weights.rows * weights.row_bytes / 16, kThreads), 1, kThreads}, task);
    }
  });
}

void finish(Gpu& gpu, const Gemm& gemm, const Operands& operands, int rows, const Outputs& outputs) {
  launch(gpu, finish_kernel, {ceil_div(rows, kThreads), ceil_div(operands.tokens, kFinishTokens), kThreads},
         {gemm, operands, outputs, rows});
}

}  // namespace bitfold::cuda
