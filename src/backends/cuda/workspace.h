#pragma once

#include "backends/cuda/ferry.h"
#include "backends/cuda/product_kernels.h"

namespace bitfold::cuda {

/// Scratch memory that all the products on a GPU share, since they run one after another.
class Workspace {
 public:
  explicit Workspace(Gpu& gpu) : ferry(gpu), gpu_(gpu) {}

  Gpu& gpu() const { return gpu_; }

  /// As `Buffer::scratch`, for these buffers or a caller's own.
  template <class T>
  T* fit(Buffer<T>& buffer, size_t size) {
    if (size > buffer.size()) {
      ++version_;
      buffer = {};
      buffer = gpu_.allocate<T>(size);
    }
    return buffer.data();
  }
  Floats matrix(Buffer<float>& buffer, size_t rows, size_t columns) {
    return {fit(buffer, rows * columns), rows, columns};
  }
  /// It changes whenever a buffer moves, which outdates every recorded graph.
  size_t version() const { return version_; }

  Ferry ferry;
  Buffer<float> inputs;
  Buffer<float> work;
  Buffer<std::byte> operands;
  Buffer<TokenTerms> token_terms;
  Buffer<std::byte> decoded;
  Buffer<uint32_t> sums;
  Buffer<float> outputs;
  Buffer<int32_t> tokens;

 private:
  Gpu& gpu_;
  size_t version_ = 0;
};

}  // namespace bitfold::cuda
