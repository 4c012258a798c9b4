// How fast a GPU can look up VPTQ's 65,536 centroids of 16 bytes, if it does nothing else: through its
// caches, and from the shared memory of a cluster, whose eight blocks each hold an eighth.
#include <cstdint>
#include <cstdio>

#include <cooperative_groups.h>

namespace {

constexpr uint32_t kCentroids = 65536;
constexpr uint32_t kClusterBlocks = 8;
constexpr uint32_t kShare = kCentroids / kClusterBlocks;
constexpr int kThreads = 1024;
constexpr int kLookUps = 1024;

template <class LookUp>
__device__ void gather(uint32_t* result, const LookUp& look_up) {
  uint32_t state = (blockIdx.x * kThreads + threadIdx.x + 1) * 0x9E3779B9;
  uint32_t sum = 0;
#pragma unroll 8
  for (int i = 0; i < kLookUps; ++i) {
    state = state * 1664525 + 1013904223;
    const uint4 centroid = look_up(((state ^ state >> 15) * 0x85EBCA6B) >> 16);
    sum += centroid.x ^ centroid.y ^ centroid.z ^ centroid.w;
  }
  if (sum == 1) *result = sum;
}

__global__ void __launch_bounds__(kThreads) from_l2(uint4* codebook) {
  gather(&codebook->x, [&](uint32_t index) { return __ldcg(codebook + index); });
}

__global__ void __launch_bounds__(kThreads) from_l1_and_l2(uint4* codebook) {
  gather(&codebook->x, [&](uint32_t index) { return __ldg(codebook + index); });
}

__global__ void __launch_bounds__(kThreads) from_cluster([[maybe_unused]] uint4* codebook) {
#if __CUDA_ARCH__ >= 900
  extern __shared__ uint4 share[];
  const auto cluster = cooperative_groups::this_cluster();
  for (uint32_t i = threadIdx.x; i < kShare; i += kThreads)
    share[i] = codebook[cluster.block_rank() * kShare + i];
  cluster.sync();
  gather(&codebook->x,
         [&](uint32_t index) { return *cluster.map_shared_rank(share + index % kShare, index / kShare); });
  cluster.sync();
#endif
}

void report(const char* name, void (*kernel)(uint4*), const cudaLaunchConfig_t& config, uint4* codebook) {
  constexpr int kLaunches = 10;
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  cudaLaunchKernelEx(&config, kernel, codebook);
  cudaEventRecord(start);
  for (int i = 0; i < kLaunches; ++i) cudaLaunchKernelEx(&config, kernel, codebook);
  cudaEventRecord(end);
  cudaEventSynchronize(end);
  float milliseconds = 0;
  cudaEventElapsedTime(&milliseconds, start, end);
  if (const cudaError_t status = cudaGetLastError(); status != cudaSuccess) {
    std::printf("%-26s%s\n", name, cudaGetErrorString(status));
    return;
  }
  const double rate = 1e3 * kLaunches * config.gridDim.x * kThreads * kLookUps / milliseconds;
  std::printf("%-26s%9.0f%9.0f\n", name, rate / 1e9, 1e6 * 28672 * 8192 / 8 / rate);
}

}  // namespace

int main() {
  cudaDeviceProp properties{};
  uint4* codebook = nullptr;
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess ||
      cudaMalloc(&codebook, kCentroids * sizeof(uint4)) != cudaSuccess) {
    std::fprintf(stderr, "bitfold-gather-limits: %s\n", cudaGetErrorString(cudaGetLastError()));
    return 1;
  }
  cudaMemset(codebook, 0x5A, kCentroids * sizeof(uint4));
  std::printf(
      "\nLook-ups among 65,536 centroids: billions a second, then microseconds for a layer of 28672x8192\n");
  cudaLaunchConfig_t config{.gridDim = static_cast<unsigned>(properties.multiProcessorCount),
                            .blockDim = kThreads};
  report("the L2 cache", from_l2, config, codebook);
  report("the L1 and L2 caches", from_l1_and_l2, config, codebook);
  if (properties.clusterLaunch == 0) return 0;

  cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {kClusterBlocks, 1, 1};
  config = {.gridDim = kClusterBlocks,
            .blockDim = kThreads,
            .dynamicSmemBytes = kShare * sizeof(uint4),
            .attrs = &cluster,
            .numAttrs = 1};
  cudaFuncSetAttribute(from_cluster, cudaFuncAttributeMaxDynamicSharedMemorySize, kShare * sizeof(uint4));
  int clusters = 0;
  cudaOccupancyMaxActiveClusters(&clusters, from_cluster, &config);
  config.gridDim.x *= clusters;
  report("a cluster's shared memory", from_cluster, config, codebook);
}
