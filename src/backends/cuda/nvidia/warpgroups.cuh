// What only sm_90a has: the copy engine's barriers, and the products of four warps together.
#pragma once

#include <cstddef>
#include <cstdint>

namespace bitfold::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kBuiltForWarpgroups = true;
#else
constexpr bool kBuiltForWarpgroups = false;
#endif

__device__ inline uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

/// It lies in shared memory. A phase ends when all have arrived, and all the bytes that it expects have too.
struct Barrier {
  uint64_t state;
};

/// It may be used after the block's next `__syncthreads`.
__device__ inline void start_barrier(Barrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;" ::"r"(
                   shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
}

__device__ inline void arrive(Barrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier)) : "memory");
}

__device__ inline void arrive_expecting(Barrier& barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(bytes)
               : "memory");
}

/// Phases alternate between 0 and 1. A new barrier is in its first 0, so waiting for 1 returns at once.
__device__ inline void await_phase(Barrier& barrier, int phase) {
  asm volatile(
      "{ .reg .pred ended; again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1; @!ended bra "
      "again; }" ::"r"(shared_address(&barrier)),
      "r"(phase)
      : "memory");
}

/// From global memory to shared, in multiples of 16 bytes.
__device__ inline void copy_in_background(const std::byte* from, int bytes, std::byte* to, Barrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
          shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

/// Products run in the background, in groups. Waiting leaves the last `kUnfinished` groups running.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void end_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int kUnfinished>
__device__ inline void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kUnfinished) : "memory");
}

/// These keep the compiler from moving work on the values in among running products.
__device__ inline uint2 settled(uint2 words) {
  asm volatile("" : "+r"(words.x), "+r"(words.y));
  return words;
}
__device__ inline void settle(float (&sums)[64]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum));
}
__device__ inline void settle(int (&sums)[64]) {
#pragma unroll
  for (int& sum : sums) asm volatile("" : "+r"(sum));
}

/// Lines of 128 bytes, swizzled in runs of eight.
__device__ inline uint64_t panel_descriptor(const std::byte* panel) {
  return uint64_t{1} << 62 | uint64_t{1024 / 16} << 32 | 1 << 16 | shared_address(panel) % (1 << 18) / 16;
}

// clang-format off
#define BITFOLD_8_SUMS(kind, i) \
  kind(sums[i]), kind(sums[i + 1]), kind(sums[i + 2]), kind(sums[i + 3]), \
  kind(sums[i + 4]), kind(sums[i + 5]), kind(sums[i + 6]), kind(sums[i + 7])
#define BITFOLD_MULTIPLY_PANEL(shape, options, kind) \
  asm volatile("wgmma.mma_async.sync.aligned." shape " {" \
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
      "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63" \
      "}, {%64, %65, %66, %67}, %68, " options ";" \
      : BITFOLD_8_SUMS(kind, 0), BITFOLD_8_SUMS(kind, 8), BITFOLD_8_SUMS(kind, 16), BITFOLD_8_SUMS(kind, 24), \
        BITFOLD_8_SUMS(kind, 32), BITFOLD_8_SUMS(kind, 40), BITFOLD_8_SUMS(kind, 48), BITFOLD_8_SUMS(kind, 56) \
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "l"(panel_descriptor(panel)))
// clang-format on

/// As sixteen of `mma`, side by side, whose columns are 32 bytes of each of 128 lines from `panel` on. A
/// lane's first word meets word t of those bytes, and its second word 4 + t.
__device__ inline void multiply_panel(float (&sums)[64], uint2 upper, uint2 lower, const std::byte* panel) {
  BITFOLD_MULTIPLY_PANEL("m64n128k16.f32.f16.f16", "1, 1, 1, 0", "+f");
}
__device__ inline void multiply_panel(int (&sums)[64], uint2 upper, uint2 lower, const std::byte* panel) {
  BITFOLD_MULTIPLY_PANEL("m64n128k32.s32.s8.s8", "1", "+r");
}

#undef BITFOLD_MULTIPLY_PANEL
#undef BITFOLD_8_SUMS

}  // namespace bitfold::cuda
