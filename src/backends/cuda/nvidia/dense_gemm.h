#pragma once

#include <map>
#include <memory>
#include <tuple>

#include <cublasLt.h>

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// `Gpu::multiply`, through cuBLASLt.
class DenseGemm {
 public:
  DenseGemm(Gpu& gpu, cudaStream_t stream);

  void multiply(const Gemm& gemm);
  void multiply(ConstFloats a, ConstFloats b, Floats c);

 private:
  struct Plan {
    cublasLtMatmulDescOpaque_t product;
    cublasLtMatrixLayoutOpaque_t weights;
    cublasLtMatrixLayoutOpaque_t tokens;
    cublasLtMatrixLayoutOpaque_t sums;
    cublasLtMatmulHeuristicResult_t choice;
  };

  Plan make_plan(const Gemm& gemm) const;
  void choose_algorithm(Plan& plan) const;
  void run(Plan& plan, const void* one, const void* weights, const void* tokens, void* sums);
  void check(cublasStatus_t status) const;

  Gpu& gpu_;
  cudaStream_t stream_;
  Buffer<std::byte> workspace_;
  std::unique_ptr<cublasLtContext, decltype(&cublasLtDestroy)> handle_{nullptr, cublasLtDestroy};
  std::map<std::tuple<bool, size_t, size_t, size_t>, Plan> plans_;
};

}  // namespace bitfold::cuda
