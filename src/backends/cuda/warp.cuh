// Small things that every kernel uses.
#pragma once

#include "backends/cuda/tiles.h"
#include "base/arithmetic.h"
#include BITFOLD_CUDA_PLATFORM

namespace bitfold::cuda {

constexpr uint32_t kAllLanes = 0xFFFFFFFF;
constexpr int kCacheLineBytes = 128;

__device__ inline int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ inline int thread_count() { return static_cast<int>(blockDim.x); }
__device__ inline int block_index() { return static_cast<int>(blockIdx.x); }
__device__ inline int block_row() { return static_cast<int>(blockIdx.y); }
__device__ inline int lane_index() { return thread_index() % kWarpLanes; }
__device__ inline int warp_index() { return thread_index() / kWarpLanes; }
__device__ inline int warp_count() { return thread_count() / kWarpLanes; }
/// Along the grid's first axis.
__device__ inline int grid_thread() { return block_index() * thread_count() + thread_index(); }
__device__ inline int grid_warp() { return grid_thread() / kWarpLanes; }

inline Launch for_warps(size_t warps, size_t block_threads) {
  return {ceil_div(warps * kWarpLanes, block_threads), 1, block_threads};
}

/// Both give every lane the result for its aligned run of `kLanes`.
template <int kLanes = kWarpLanes>
__device__ inline float sum_of_lanes(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kLanes = kWarpLanes>
__device__ inline float max_of_lanes(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

/// One access, to an address that is aligned for T.
template <class T>
__device__ inline T load(const void* address) {
  return *static_cast<const T*>(address);
}

template <class T>
__device__ inline void store(void* address, T value) {
  *static_cast<T*>(address) = value;
}

/// `index` must be known when the code is compiled.
__device__ inline uint32_t word_of(const uint4& words, int index) {
  return index == 0 ? words.x : index == 1 ? words.y : index == 2 ? words.z : words.w;
}

/// The largest value that both halves and two signed bytes hold.
constexpr float kOperandReach = 127 * 256 + 127;

/// The factor that takes `peak` to `kOperandReach`.
__device__ inline float spread_for(float peak) { return kOperandReach / fmaxf(peak, 1e-30F); }
/// The same, rounded down to a power of two, so that it changes no value's digits.
__device__ inline float exact_spread_for(float peak) {
  return __uint_as_float(__float_as_uint(spread_for(peak)) & 0x7F800000);
}

}  // namespace bitfold::cuda
