// As much of CUDA C++ as the kernels use, and the twins of nvidia/platform.cuh, for a CPU compiler.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "base/float16.h"
#include "cuda/stand_in/threads.h"

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): these names are CUDA's
#define __device__
#define __host__
#define __global__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // one block runs at a time

namespace bitfold::cuda {

using stand_in::blockDim;
using stand_in::blockIdx;
using stand_in::gridDim;
using stand_in::threadIdx;
using std::max;
using std::min;

struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};

inline float __uint_as_float(uint32_t bits) { return std::bit_cast<float>(bits); }
inline uint32_t __float_as_uint(float value) { return std::bit_cast<uint32_t>(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __expf(float value) { return std::exp(value); }
inline float rsqrtf(float value) { return 1 / std::sqrt(value); }
inline uint32_t __funnelshift_r(uint32_t low, uint32_t high, uint32_t shift) {
  return static_cast<uint32_t>((uint64_t{high} << 32 | low) >> shift % 32);
}
template <class T>
T __ldg(const T* address) {
  return *address;
}

inline int __popc(int bits) { return std::popcount(static_cast<uint32_t>(bits)); }

inline void __syncwarp() { stand_in::exchange(0, 0); }
inline void __syncthreads() { stand_in::meet_block(); }
inline float __shfl_xor_sync(uint32_t /*all_lanes*/, float value, int lane_mask) {
  return stand_in::exchange(value, lane_mask);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

template <class Task>
void launch(Gpu& gpu, void (*kernel)(Task), const Launch& shape, const Task& task) {
  stand_in::queue(gpu, shape, [kernel, task] { kernel(task); });
}

using stand_in::shared_memory;

constexpr int kKernelsAtOnce = 1;
inline void admit_next_kernel() {}
inline void await_earlier_kernels() { stand_in::note_awaited(); }

inline int uniform(int value) { return value; }

/// It reads, so that the sanitizer checks the address.
inline void prefetch(const void* address) {
  [[maybe_unused]] const char byte = *static_cast<const volatile char*>(address);
}
inline void prefetch_run(const std::byte* address, int bytes) {
  stand_in::require_whole_copy(address, bytes);
  prefetch(address + bytes - 1);
}

template <class T>
void load_once(const std::byte* address, T& bits) {
  bits = *reinterpret_cast<const T*>(address);
}

inline void write_if(bool wanted, bool adds, float* address, float value) {
  if (wanted) *address = adds ? *address + value : value;
}

inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const auto byte = static_cast<int8_t>((uint64_t{high} << 32 | low) >> 8 * (selector & 7));
    picked |= uint32_t{static_cast<uint8_t>((selector & 8) != 0 ? byte >> 7 : byte)} << 8 * i;
  }
  return picked;
}

inline uint32_t to_halves(float low, float high) {
  const auto bits = [](float value) {
    return uint32_t{Float16::from(std::clamp(value, -Float16::kLargest, Float16::kLargest)).bits};
  };
  return bits(low) | bits(high) << 16;
}

inline float2 from_halves(uint32_t halves) {
  return {static_cast<float>(Float16{static_cast<uint16_t>(halves)}),
          static_cast<float>(Float16{static_cast<uint16_t>(halves >> 16)})};
}

inline uint32_t multiply_add_halves(uint32_t a, uint32_t b, uint32_t c) {
  const auto at = [&](float float2::* half) {
    return uint32_t{Float16::from(from_halves(a).*half * from_halves(b).*half + from_halves(c).*half).bits};
  };
  return at(&float2::x) | at(&float2::y) << 16;
}
inline uint32_t add_halves(uint32_t a, uint32_t b) { return multiply_add_halves(a, to_halves(1, 1), b); }
inline uint32_t multiply_halves(uint32_t a, uint32_t b) { return multiply_add_halves(a, b, 0); }
inline uint32_t repeat_half(uint32_t halves, int which) {
  return (halves >> 16 * which & 0xFFFF) * 0x00010001;
}

template <class Sum>
void mma(Sum (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
  stand_in::multiply(sums, {{std::bit_cast<uint64_t>(upper), std::bit_cast<uint64_t>(lower)},
                            std::bit_cast<uint64_t>(column)});
}

// Copies and products end as soon as they start.

constexpr bool kBuiltForWarpgroups = true;

struct Barrier {
  int arrivals;
  int missing;
  int bytes;
  int phase;

  void update(int arrived, int more_bytes) {
    missing -= arrived;
    bytes += more_bytes;
    stand_in::require(missing >= 0, "too many threads arrive at a barrier");
    stand_in::note_progress();
    if (missing == 0 && bytes == 0) *this = {arrivals, arrivals, 0, phase ^ 1};
  }
};

inline void start_barrier(Barrier& barrier, int arrivals) { barrier = {arrivals, arrivals, 0, 0}; }
inline void arrive(Barrier& barrier) { barrier.update(1, 0); }
inline void arrive_expecting(Barrier& barrier, int bytes) { barrier.update(1, bytes); }
inline void await_phase(Barrier& barrier, int phase) {
  while (barrier.phase == phase) stand_in::let_others_run();
}

inline void copy_in_background(const std::byte* from, int bytes, std::byte* to, Barrier& barrier) {
  stand_in::require_whole_copy(from, bytes);
  stand_in::require_whole_copy(to, bytes);
  std::copy_n(from, bytes, to);
  barrier.update(0, -bytes);
}

inline void begin_products() {}
inline void end_products() {}
template <int kUnfinished>
void await_products() {}
inline uint2 settled(uint2 words) { return words; }
template <class Sums>
void settle(Sums& /*sums*/) {}

template <class Sum>
void multiply_panel(Sum (&sums)[64], uint2 upper, uint2 lower, const std::byte* panel) {
  stand_in::multiply(
      sums, {.rows = {std::bit_cast<uint64_t>(upper), std::bit_cast<uint64_t>(lower)}, .panel = panel});
}

}  // namespace bitfold::cuda
