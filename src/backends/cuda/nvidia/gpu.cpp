#include "backends/cuda/gpu.h"

#include <limits>
#include <optional>
#include <unordered_set>

#include <cuda_runtime_api.h>

#include "backends/cuda/nvidia/dense_gemm.h"
#include "backends/cuda/nvidia/launch.h"
#include "backends/cuda/nvidia/sparse_gemm.h"

namespace bitfold::cuda {
namespace {

constexpr int kOldestCapability = 80;
constexpr int kFirstCapabilityThatOverlaps = 90;

void check(const device::Host& host, cudaError_t status) {
  if (status == cudaSuccess) return;
  cudaGetLastError();
  host.fail(std::string("the GPU failed: ") + cudaGetErrorString(status),
            "check the GPU with nvidia-smi, or use --device cpu");
}

std::string version_name(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

void require_device(const device::Host& host) {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) host.fail("no NVIDIA driver is installed", "install one, or use --device cpu");
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    host.fail("the NVIDIA driver is for CUDA " + version_name(driver) + ", and this build for " +
                  version_name(CUDART_VERSION),
              "update the driver, or build with an older toolkit");
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    host.fail("the NVIDIA driver finds no GPU",
              "check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  check(host, status);
}

Gpu::Traits read_traits(const device::Host& host) {
  require_device(host);
  cudaDeviceProp properties{};
  check(host, cudaGetDeviceProperties(&properties, 0));
  // Kernels also declare some shared memory of their own.
  constexpr size_t kDeclaredSharedBytes = 8192;
  Gpu::Traits traits{properties.name, 10 * properties.major + properties.minor, properties.totalGlobalMem,
                     static_cast<size_t>(properties.multiProcessorCount),
                     properties.sharedMemPerBlockOptin - kDeclaredSharedBytes};
  traits.prefers_tiles = is_on(kTilesVariable);
  traits.has_warpgroups = traits.capability == 90 && is_on(kWarpgroupsVariable);
  if (traits.capability < kOldestCapability) {
    host.fail("the " + traits.name + " is sm_" + std::to_string(traits.capability) +
                  ", and the back end needs sm_80 or later",
              "choose another GPU with CUDA_VISIBLE_DEVICES, or use --device cpu");
  }
  return traits;
}

}  // namespace

struct Gpu::Platform {
  DenseGemm& dense_gemm(Gpu& gpu) { return dense ? *dense : dense.emplace(gpu, stream.get()); }

  std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream{nullptr, cudaStreamDestroy};
  std::unordered_set<const void*> known_kernels;
  /// The libraries take time and memory to start, so each waits for its first use.
  std::optional<DenseGemm> dense;
  std::optional<std::unique_ptr<SparseGemm>> sparse;
};

Gpu::Gpu(const device::Host& host)
    : host_(host), traits_(read_traits(host)), platform_(std::make_unique<Platform>()) {
  cudaStream_t stream = nullptr;
  const cudaError_t status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  if (status == cudaErrorMemoryAllocation) {
    host.fail("the GPU is out of memory before any weights are loaded", "stop other programs that use it");
  }
  check(host, status);
  platform_->stream.reset(stream);
  // Freed memory stays with the process, so that the next sequence gets its pages at once.
  cudaMemPool_t pool = nullptr;
  uint64_t kept = std::numeric_limits<uint64_t>::max();
  check(host, cudaDeviceGetDefaultMemPool(&pool, 0));
  check(host, cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept));
}

Gpu::~Gpu() = default;

std::shared_ptr<std::byte> Gpu::allocate_bytes(size_t bytes) {
  cudaStream_t stream = platform_->stream.get();
  void* memory = nullptr;
  const cudaError_t status = cudaMallocAsync(&memory, bytes, stream);
  if (status == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail_for_memory(bytes);
  }
  check(host_, status);
  std::shared_ptr<std::byte> owner(static_cast<std::byte*>(memory),
                                   [stream](std::byte* data) { cudaFreeAsync(data, stream); });
  check(host_, cudaMemsetAsync(memory, 0, bytes, stream));
  return owner;
}

Buffer<float> Gpu::allocate_on_host(size_t size) {
  void* memory = nullptr;
  check(host_, cudaMallocHost(&memory, size * sizeof(float)));
  return {std::shared_ptr<std::byte>(static_cast<std::byte*>(memory), cudaFreeHost), size, Device::Cpu};
}

void Gpu::copy_bytes(MatrixView<const std::byte> from, std::byte* to, size_t to_stride) {
  cudaStream_t stream = platform_->stream.get();
  const bool gapless = from.rows == 1 || (from.stride == from.columns && to_stride == from.columns);
  check(host_, gapless ? cudaMemcpyAsync(to, from.data, from.rows * from.columns, cudaMemcpyDefault, stream)
                       : cudaMemcpy2DAsync(to, to_stride, from.data, from.stride, from.columns, from.rows,
                                           cudaMemcpyDefault, stream));
}

void Gpu::finish() { check(host_, cudaStreamSynchronize(platform_->stream.get())); }

std::function<void()> Gpu::record(FunctionRef<void()> work) {
  cudaStream_t stream = platform_->stream.get();
  cudaGraph_t graph = nullptr;
  check(host_, cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    throw;
  }
  check(host_, cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = nullptr;
  const cudaError_t status = cudaGraphInstantiate(&executable, graph, 0);
  cudaGraphDestroy(graph);
  check(host_, status);
  return [this, stream, owner = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy)] {
    check(host_, cudaGraphLaunch(owner.get(), stream));
  };
}

void Gpu::multiply(const Gemm& gemm) { platform_->dense_gemm(*this).multiply(gemm); }

void Gpu::multiply(ConstFloats a, ConstFloats b, Floats c) { platform_->dense_gemm(*this).multiply(a, b, c); }

bool Gpu::has_sparse_product() {
  if (!platform_->sparse) platform_->sparse = load_sparse_gemm(*this, platform_->stream.get());
  return *platform_->sparse != nullptr;
}

Buffer<std::byte> Gpu::compress(const std::byte* weights, size_t rows, size_t columns) {
  return (*platform_->sparse)->compress(weights, rows, columns);
}

void Gpu::multiply_sparse(const Gemm& gemm) { (*platform_->sparse)->multiply(gemm); }

void launch_kernel(Gpu& gpu, const void* kernel, const Launch& shape, const void* task) {
  if (gpu.platform().known_kernels.insert(kernel).second) {
    check(gpu.host(), cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           static_cast<int>(gpu.traits().shared_bytes)));
  }
  // Kernels run side by side only if they divide the cache from shared memory alike.
  constexpr int kSharedPercent = 57;
  cudaLaunchAttribute attributes[] = {{.id = cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {.id = cudaLaunchAttributePreferredSharedMemoryCarveout}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.sharedMemCarveout = kSharedPercent;
  const unsigned attribute_count = gpu.traits().capability < kFirstCapabilityThatOverlaps ? 0
                                   : gpu.traits().prefers_tiles                           ? 2
                                                                                          : 1;
  const cudaLaunchConfig_t config{
      .gridDim = {static_cast<unsigned>(shape.blocks), static_cast<unsigned>(shape.block_rows)},
      .blockDim = {static_cast<unsigned>(shape.threads)},
      .dynamicSmemBytes = shape.shared_bytes,
      .stream = gpu.platform().stream.get(),
      .attrs = attributes,
      .numAttrs = attribute_count};
  void* arguments[] = {const_cast<void*>(task)};
  check(gpu.host(), cudaLaunchKernelExC(&config, kernel, arguments));
}

}  // namespace bitfold::cuda
