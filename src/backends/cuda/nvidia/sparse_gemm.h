#pragma once

#include <memory>

#include <cuda_runtime_api.h>

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// `Gpu::compress` and `Gpu::multiply_sparse`, through cuSPARSELt.
class SparseGemm {
 public:
  virtual ~SparseGemm() = default;

  virtual Buffer<std::byte> compress(const std::byte* weights, size_t rows, size_t columns) = 0;
  virtual void multiply(const Gemm& gemm) = 0;
};

/// Null if the dynamic loader finds no cuSPARSELt 0.8 or later, or if it does not start on this GPU.
std::unique_ptr<SparseGemm> load_sparse_gemm(Gpu& gpu, cudaStream_t stream);

}  // namespace bitfold::cuda
