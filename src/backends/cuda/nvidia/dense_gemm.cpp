// The library is column-major, so row-major weights are its transposed first operand. That is also the only
// order in which it puts int8 on tensor cores.
#include "backends/cuda/nvidia/dense_gemm.h"

namespace bitfold::cuda {
namespace {

constexpr size_t kWorkspaceBytes = size_t{32} << 20;  // what NVIDIA advises for Hopper

}  // namespace

DenseGemm::DenseGemm(Gpu& gpu, cudaStream_t stream)
    : gpu_(gpu), stream_(stream), workspace_(gpu.allocate<std::byte>(kWorkspaceBytes)) {
  cublasLtHandle_t handle = nullptr;
  check(cublasLtCreate(&handle));
  handle_.reset(handle);
}

void DenseGemm::multiply(const Gemm& gemm) {
  const std::tuple shape{gemm.is_integer, gemm.rows, gemm.columns, gemm.token_count};
  auto found = plans_.find(shape);
  if (found == plans_.end()) found = plans_.emplace(shape, make_plan(gemm)).first;
  Plan& plan = found->second;

  constexpr int32_t kIntegerOne = 1;
  constexpr float kFloatOne = 1;
  const void* one = gemm.is_integer ? static_cast<const void*>(&kIntegerOne) : &kFloatOne;
  run(plan, one, gemm.weights, gemm.tokens, gemm.sums);
}

void DenseGemm::multiply(ConstFloats a, ConstFloats b, Floats c) {
  const auto layout_of = [&](ConstFloats matrix) {
    cublasLtMatrixLayoutOpaque_t layout{};
    check(cublasLtMatrixLayoutInit(&layout, CUDA_R_32F, matrix.columns, matrix.rows,
                                   static_cast<int64_t>(matrix.stride)));
    return layout;
  };
  Plan plan{.weights = layout_of(b), .tokens = layout_of(a), .sums = layout_of(c)};
  check(cublasLtMatmulDescInit(&plan.product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
  choose_algorithm(plan);
  constexpr float kOne = 1;
  run(plan, &kOne, b.data, a.data, c.data);
}

void DenseGemm::run(Plan& plan, const void* one, const void* weights, const void* tokens, void* sums) {
  constexpr int32_t kZero = 0;  // of either type
  check(cublasLtMatmul(handle_.get(), &plan.product, one, weights, &plan.weights, tokens, &plan.tokens,
                       &kZero, sums, &plan.sums, sums, &plan.sums, &plan.choice.algo, workspace_.data(),
                       workspace_.size(), stream_));
}

DenseGemm::Plan DenseGemm::make_plan(const Gemm& gemm) const {
  const cudaDataType operand = gemm.is_integer ? CUDA_R_8I : CUDA_R_16F;
  const cudaDataType sum = gemm.is_integer ? CUDA_R_32I : CUDA_R_32F;
  const auto columns = static_cast<int64_t>(gemm.columns);
  constexpr cublasOperation_t kTransposed = CUBLAS_OP_T;

  Plan plan{};
  check(
      cublasLtMatmulDescInit(&plan.product, gemm.is_integer ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F, sum));
  check(cublasLtMatmulDescSetAttribute(&plan.product, CUBLASLT_MATMUL_DESC_TRANSA, &kTransposed,
                                       sizeof kTransposed));
  check(cublasLtMatrixLayoutInit(&plan.weights, operand, gemm.columns, gemm.rows, columns));
  check(cublasLtMatrixLayoutInit(&plan.tokens, operand, gemm.columns, gemm.token_count, columns));
  check(cublasLtMatrixLayoutInit(&plan.sums, sum, gemm.rows, gemm.token_count,
                                 static_cast<int64_t>(gemm.rows)));
  choose_algorithm(plan);
  return plan;
}

void DenseGemm::choose_algorithm(Plan& plan) const {
  cublasLtMatmulPreferenceOpaque_t preference{};
  check(cublasLtMatmulPreferenceInit(&preference));
  check(cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                             &kWorkspaceBytes, sizeof kWorkspaceBytes));
  int choices = 0;
  check(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &plan.product, &plan.weights, &plan.tokens, &plan.sums,
                                       &plan.sums, &preference, 1, &plan.choice, &choices));
  if (choices == 0) check(CUBLAS_STATUS_NOT_SUPPORTED);
}

void DenseGemm::check(cublasStatus_t status) const {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  gpu_.host().fail(std::string("cuBLASLt failed: ") + cublasLtGetStatusString(status),
                   "check with nvidia-smi that the GPU has free memory, or use --device cpu");
}

}  // namespace bitfold::cuda
