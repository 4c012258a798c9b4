// The instructions that kernels use beyond plain CUDA C++. The stand-in has a twin of each.
#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/warpgroups.cuh"

namespace bitfold::cuda {

template <class Task>
void launch(Gpu& gpu, void (*kernel)(Task), const Launch& shape, const Task& task) {
  launch_kernel(gpu, reinterpret_cast<const void*>(kernel), shape, &task);
}

/// The block's `Launch::shared_bytes`.
__device__ inline std::byte* shared_memory() {
  extern __shared__ uint4 memory[];
  return reinterpret_cast<std::byte*>(memory);
}

#if __CUDA_ARCH__ >= 900
constexpr int kKernelsAtOnce = 2;
#else
constexpr int kKernelsAtOnce = 1;
#endif

/// From sm_90 on, a kernel starts while the one before it still runs, and may fetch weights meanwhile. Every
/// thread calls `await_earlier_kernels` before it touches what a kernel writes, or returns.
__device__ inline void admit_next_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
__device__ inline void await_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Tells the compiler that all lanes have this value, so that it keeps one copy of what follows from it.
__device__ inline int uniform(int value) { return __shfl_sync(0xFFFFFFFF, value, 0); }

/// Starts a cache line on its way to the L2 cache.
__device__ inline void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// The same for a run of bytes, in multiples of 16. The whole warp calls it.
__device__ inline void prefetch_run(const std::byte* address, int bytes) {
#if __CUDA_ARCH__ >= 900
  if (threadIdx.x % 32 == 0)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(bytes));
#else
#pragma unroll 1
  for (int i = threadIdx.x % 32 * 64; i < bytes; i += 32 * 64) prefetch(address + i);
#endif
}

/// For weights, which are read once: it keeps them from displacing anything in the L1 cache.
__device__ inline void load_once(const std::byte* address, uint4& bits) {
  asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(address));
}
__device__ inline void load_once(const std::byte* address, uint2& bits) {
  asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
               : "=r"(bits.x), "=r"(bits.y)
               : "l"(address));
}
__device__ inline void load_once(const std::byte* address, uint32_t& bits) {
  asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(bits) : "l"(address));
}

/// Stores `value`, or `adds` it, without a branch and without waiting for what was there.
__device__ inline void write_if(bool wanted, bool adds, float* address, float value) {
  asm volatile(
      "{ .reg .pred wanted, adds, stores; setp.ne.b32 wanted, %0, 0; setp.ne.and.b32 adds|stores, %1, 0, "
      "wanted; "
      "@adds red.global.add.f32 [%2], %3; @stores st.global.f32 [%2], %3; }" ::"r"(int{wanted}),
      "r"(int{adds}), "l"(address), "f"(value));
}

/// Each of the selector's four low nibbles picks one of eight bytes. With its top bit, that byte's sign.
__device__ inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t picked;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
  return picked;
}

/// Rounds to nearest, and saturates.
__device__ inline uint32_t to_halves(float low, float high) {
  uint32_t halves;
  asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(halves) : "f"(high), "f"(low));
  return halves;
}

__device__ inline float2 from_halves(uint32_t halves) {
  float2 values;
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(values.x), "=f"(values.y)
      : "r"(halves));
  return values;
}

__device__ inline uint32_t add_halves(uint32_t a, uint32_t b) {
  uint32_t sums;
  asm("add.rn.f16x2 %0, %1, %2;" : "=r"(sums) : "r"(a), "r"(b));
  return sums;
}

__device__ inline uint32_t multiply_halves(uint32_t a, uint32_t b) {
  uint32_t products;
  asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(products) : "r"(a), "r"(b));
  return products;
}

__device__ inline uint32_t multiply_add_halves(uint32_t a, uint32_t b, uint32_t c) {
  uint32_t sums;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(sums) : "r"(a), "r"(b), "r"(c));
  return sums;
}

/// The low half (0) or the high (1), twice. It costs nothing as an operand of the three above.
__device__ inline uint32_t repeat_half(uint32_t halves, int which) {
  uint16_t parts[2];
  asm("mov.b32 {%0, %1}, %2;" : "=h"(parts[0]), "=h"(parts[1]) : "r"(halves));
  asm("mov.b32 %0, {%1, %1};" : "=r"(halves) : "h"(parts[which]));
  return halves;
}

/// A warp's tensor-core product of 16 rows and 8 columns, each of 32 bytes: int8 here, and halves below.
///
/// Lane 4g + t gives a quarter of rows g (`upper`) and g + 8 (`lower`), and the same quarter of column g. It
/// gets the sums of those rows with columns 2t and 2t + 1.
__device__ inline void mma(int (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

__device__ inline void mma(float (&sums)[4], uint2 upper, uint2 lower, uint2 column) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(column.x), "r"(column.y));
}

}  // namespace bitfold::cuda
