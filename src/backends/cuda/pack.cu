// The kernels that run once, as weights are loaded.
#include "backends/cuda/codings.cuh"
#include "base/arithmetic.h"

namespace bitfold::cuda {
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

struct HalvesTask {
  DType dtype;
  const std::byte* floats;
  int rows;
  int row_pairs;
  uint32_t* halves;
  RowTerms* terms;
};

__device__ inline float2 pair_at(const HalvesTask& task, size_t index) {
  if (task.dtype == DType::F32) return load<float2>(task.floats + 8 * index);
  const auto bits = load<uint32_t>(task.floats + 4 * index);
  return task.dtype == DType::F16 ? from_halves(bits)
                                  : float2{__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000)};
}

/// A warp for each row.
__global__ void pack_halves_kernel(const __grid_constant__ HalvesTask task) {
  await_earlier_kernels();
  const int row = grid_warp();
  if (row >= task.rows) return;
  const size_t first = size_t{1} * row * task.row_pairs;
  float peak = 0;
  for (int i = lane_index(); i < task.row_pairs; i += kWarpLanes) {
    const float2 pair = pair_at(task, first + i);
    peak = fmaxf(peak, fmaxf(fabsf(pair.x), fabsf(pair.y)));
  }
  const float spread = exact_spread_for(max_of_lanes(peak));
  for (int i = lane_index(); i < task.row_pairs; i += kWarpLanes) {
    const float2 pair = pair_at(task, first + i);
    task.halves[first + i] = to_halves(pair.x * spread, pair.y * spread);
  }
  if (lane_index() == 0) task.terms[row].scale /= spread;
}

}  // namespace

void pack_codes(Gpu& gpu, const Weights& weights, const std::byte* codes, size_t rows, std::byte* packed) {
  const size_t words = rows * weights.row_bytes / sizeof(uint32_t);
  with_coding(weights.layout, [&]<class Coding>(Coding) {
    if constexpr (Coding::kBits < 8) {
      launch(gpu, pack_codes_kernel<Coding>, {ceil_div(words, kThreads), 1, kThreads},
             {reinterpret_cast<const uint8_t*>(codes), reinterpret_cast<uint32_t*>(packed),
              static_cast<int>(words)});
    }
  });
}

void pack_halves(Gpu& gpu, DType dtype, MatrixView<const std::byte> floats, std::byte* halves,
                 RowTerms* terms) {
  const size_t row_pairs = floats.columns / (dtype == DType::F32 ? 8 : 4);
  launch(gpu, pack_halves_kernel, for_warps(floats.rows, kThreads),
         {dtype, floats.data, static_cast<int>(floats.rows), static_cast<int>(row_pairs),
          reinterpret_cast<uint32_t*>(halves), terms});
}

}  // namespace bitfold::cuda
