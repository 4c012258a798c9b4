// Turns dense weights into halves, as they are loaded.
#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"
#include "base/arithmetic.h"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 256;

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

void pack_halves(Gpu& gpu, DType dtype, MatrixView<const std::byte> floats, std::byte* halves,
                 RowTerms* terms) {
  const size_t row_pairs = floats.columns / (dtype == DType::F32 ? 8 : 4);
  launch(gpu, pack_halves_kernel, for_warps(floats.rows, kThreads),
         {dtype, floats.data, static_cast<int>(floats.rows), static_cast<int>(row_pairs),
          reinterpret_cast<uint32_t*>(halves), terms});
}

}  // namespace bitfold::cuda
