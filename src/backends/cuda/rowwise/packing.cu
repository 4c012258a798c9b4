// Codes on their way in from the host, and on their way out to a library's product.
#include "backends/cuda/rowwise/codings.cuh"
#include "backends/cuda/rowwise/vectors.cuh"

namespace bitfold::cuda::rowwise {
namespace {

constexpr int kThreads = 256;

struct CodesTask {
  const uint8_t* codes;
  uint32_t* words;
  int word_count;
};

/// A thread for each word. Rows are whole chunks, so it need not know where they end.
template <class Coding>
__global__ void pack_codes_kernel(const __grid_constant__ CodesTask task) {
  await_earlier_kernels();
  const int index = grid_thread();
  if (index >= task.word_count) return;
  constexpr int kWordCodes = 32 / Coding::kBits;
  const uint8_t* chunk = task.codes + size_t{1} * (index / 16) * Coding::kColumns;
  uint32_t word = 0;
#pragma unroll
  for (int i = 0; i < kWordCodes; ++i) {
    const int step = (index % 4 * kWordCodes + i) / 8;
    word |= uint32_t{chunk[Coding::operand_offset(index / 4 % 4, step) + i % 8]}
            << Coding::slot(i) * Coding::kBits;
  }
  task.words[index] = word;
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

  uint4 codes;
  load_once(weights.codes + row * weights.rowwise.row_bytes + chunk * kChunkBytes + 16 * quarter, codes);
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

}  // namespace

void pack(Gpu& gpu, const Weights& weights, const std::byte* codes, size_t rows, std::byte* packed) {
  const size_t words = rows * weights.rowwise.row_bytes / sizeof(uint32_t);
  with_coding(weights, [&]<class Coding>(Coding) {
    if constexpr (Coding::kBits < 8) {
      launch(gpu, pack_codes_kernel<Coding>, {ceil_div(words, kThreads), 1, kThreads},
             {reinterpret_cast<const uint8_t*>(codes), reinterpret_cast<uint32_t*>(packed),
              static_cast<int>(words)});
    }
  });
}

void unpack(Gpu& gpu, const Weights& weights, bool as_bytes, std::byte* decoded) {
  const DecodeTask task{weights, as_bytes, decoded};
  if (weights.rowwise.codes == Codes::Vectors) {
    return launch(gpu, decode_vectors_kernel,
                  {slice_tiles(weights), ceil_div(weights.columns, kThreads), kThreads}, task);
  }
  with_coding(weights, [&]<class Coding>(Coding) {
    if constexpr (Coding::kBits < 16) {
      launch(gpu, decode_kernel<Coding>,
             {ceil_div(weights.rows * weights.rowwise.row_bytes / 16, kThreads), 1, kThreads}, task);
    }
  });
}

}  // namespace bitfold::cuda::rowwise
