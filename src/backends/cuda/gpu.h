// What the back end needs of a GPU, with no CUDA header. nvidia/ implements it, and so does the tests'
// stand-in, which runs the kernels on the CPU.
#pragma once

#include <cstdlib>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backends/cuda/host/device_backend.h"
#include "base/buffer.h"

namespace bitfold::cuda {

/// Set to 1 in the environment, these turn on the kernels that have yet to be timed on a GPU.
constexpr const char* kTilesVariable = "BITFOLD_CUDA_TILES";
constexpr const char* kWarpgroupsVariable = "BITFOLD_CUDA_WARPGROUPS";

inline bool is_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

struct Launch {
  size_t blocks;
  size_t block_rows;  ///< the grid's second axis
  size_t threads;
  size_t shared_bytes = 0;
};

/// sums[token][row] = tokens[token] . weights[row], all without gaps: int8 into int32, or half into float.
struct Gemm {
  static constexpr size_t kRowMultiple = 32;
  static constexpr size_t kColumnMultiple = 32;
  static constexpr size_t kTokenMultiple = 16;  ///< only int8 needs it

  bool is_integer;
  size_t rows;
  size_t columns;
  size_t token_count;
  const std::byte* weights;
  const std::byte* tokens;
  uint32_t* sums;
  /// The sparse library times its kernels now, and keeps the fastest for this shape.
  bool searches = false;
};

/// Work is queued, and done in order. Failures go to `Host::fail`.
class Gpu {
 public:
  struct Traits {
    std::string name;
    int capability;
    size_t memory_bytes;
    size_t processors;
    size_t shared_bytes;  ///< the most that a block may ask for
    bool prefers_tiles;
    bool has_warpgroups;
  };
  struct Platform;

  explicit Gpu(const device::Host& host);
  ~Gpu();

  const device::Host& host() const { return host_; }
  const Traits& traits() const { return traits_; }
  Platform& platform() const { return *platform_; }

  /// Zeroed.
  template <class T>
  Buffer<T> allocate(size_t size) {
    return {size == 0 ? nullptr : allocate_bytes(size * sizeof(T)), size, Device::Cuda};
  }
  template <class Values>
  auto upload(const Values& values) {
    auto buffer = allocate<typename Values::value_type>(values.size());
    copy(values.data(), values.size(), buffer.data());
    return buffer;
  }

  /// Host memory that the GPU reads and writes itself, and so only when it comes to a copy.
  Buffer<float> allocate_on_host(size_t size);

  /// Either way. Other host memory may be reused at once, but holds a result only after `finish`.
  template <class T>
  void copy(const T* from, size_t count, T* to) {
    copy<T>({from, 1, count}, {to, 1, count});
  }
  template <class T>
  void copy(MatrixView<const T> from, MatrixView<T> to) {
    if (from.rows * from.columns == 0) return;
    copy_bytes({reinterpret_cast<const std::byte*>(from.data), from.rows, from.columns * sizeof(T),
                from.stride * sizeof(T)},
               reinterpret_cast<std::byte*>(to.data), to.stride * sizeof(T));
  }
  void finish();

  /// Returns a function that queues the kernels that `work` would have, as one graph.
  std::function<void()> record(FunctionRef<void()> work);

  void multiply(const Gemm& gemm);
  /// c = a b, with every bit of float32. Each starts on a multiple of 256 bytes.
  void multiply(ConstFloats a, ConstFloats b, Floats c);

  /// Whether the next two may be called.
  bool has_sparse_product();
  /// Takes int8 rows with at most two weights in each four.
  Buffer<std::byte> compress(const std::byte* weights, size_t rows, size_t columns);
  void multiply_sparse(const Gemm& gemm);

 private:
  std::shared_ptr<std::byte> allocate_bytes(size_t bytes);
  void fail_for_memory(size_t bytes) const {
    const auto megabytes = [](size_t count) { return std::to_string((count + 999'999) / 1'000'000) + " MB"; };
    host_.fail("the GPU is out of memory: " + megabytes(bytes) + " more do not fit in its " +
                   megabytes(traits_.memory_bytes),
               "stop other programs that use it, or use a smaller model or fewer tokens");
  }
  void copy_bytes(MatrixView<const std::byte> from, std::byte* to, size_t to_stride);

  const device::Host& host_;
  Traits traits_;
  std::unique_ptr<Platform> platform_;
};

}  // namespace bitfold::cuda
