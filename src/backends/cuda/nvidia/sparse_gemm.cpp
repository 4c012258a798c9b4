// cuSPARSELt is not part of the CUDA toolkit, so the build does without its header: the few types and
// constants below are those of versions 0.8 to 0.10. Its operands are laid out as in dense_gemm.cpp.
#include "backends/cuda/nvidia/sparse_gemm.h"

#include <exception>
#include <map>
#include <tuple>

#include <dlfcn.h>
#include <library_types.h>

namespace bitfold::cuda {
namespace {

constexpr int kOldestMinorVersion = 8;
constexpr int kPlain = 0;
constexpr int kTransposed = 1;
constexpr int kColumnMajor = 1;
constexpr int kHalfSparse = 0;
constexpr int kComputeInt32 = 0;
constexpr int kDefaultAlgorithm = 0;
constexpr int kFirstOperand = 1;
constexpr uint32_t kAlignment = 16;

/// A handle, descriptor or plan.
struct Opaque {
  alignas(16) std::byte data[512];
};

/// Every function that is used here returns a status, which is 0 for success.
template <class... Arguments>
int call(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : -1;
}

class Library final : public SparseGemm {
 public:
  Library(void* library, Gpu& gpu, cudaStream_t stream) : library_(library), gpu_(gpu), stream_(stream) {
    run("cusparseLtInit");
  }

  ~Library() override {
    for (auto& [shape, plan] : plans_) {
      call(library_, "cusparseLtMatmulPlanDestroy", &plan->plan);
      call(library_, "cusparseLtMatmulAlgSelectionDestroy", &plan->algorithm);
      for (Opaque* matrix : {&plan->weights, &plan->tokens, &plan->sums}) forget(*matrix);
    }
    call(library_, "cusparseLtDestroy", &handle_);
  }

  Buffer<std::byte> compress(const std::byte* weights, size_t rows, size_t columns) override {
    Opaque matrix{};
    describe_weights(matrix, rows, columns);
    size_t bytes = 0;
    size_t scratch_bytes = 0;
    run("cusparseLtSpMMACompressedSize2", &matrix, &bytes, &scratch_bytes);
    auto compressed = gpu_.allocate<std::byte>(bytes);
    auto scratch = gpu_.allocate<std::byte>(scratch_bytes);
    run("cusparseLtSpMMACompress2", &matrix, kFirstOperand, kTransposed, weights, compressed.data(),
        scratch.data(), stream_);
    forget(matrix);
    return compressed;
  }

  /// Throws if the library has no kernel for this GPU, which it finds out only when it plans a product.
  void try_planning() {
    constexpr size_t kSide = 256;
    plan_for({.is_integer = true, .rows = kSide, .columns = kSide, .token_count = kSide});
  }

  void multiply(const Gemm& gemm) override {
    Plan& plan = plan_for(gemm);
    constexpr float kOne = 1;
    constexpr float kZero = 0;
    run(gemm.searches ? "cusparseLtMatmulSearch" : "cusparseLtMatmul", &plan.plan, &kOne, gemm.weights,
        gemm.tokens, &kZero, gemm.sums, gemm.sums, workspace_.data(), &stream_, int32_t{1});
  }

 private:
  /// The library keeps pointers to its parts.
  struct Plan {
    Opaque weights, tokens, sums, product, algorithm, plan;
  };

  template <class... Arguments>
  void run(const char* name, Arguments... arguments) {
    const int status = call(library_, name, &handle_, arguments...);
    if (status == 0) return;
    gpu_.host().fail(std::string(name) + " failed with status " + std::to_string(status),
                     "uninstall cuSPARSELt or take it off LD_LIBRARY_PATH, which leaves the dense product");
  }

  void forget(Opaque& matrix) { call(library_, "cusparseLtMatDescriptorDestroy", &matrix); }

  void describe_weights(Opaque& matrix, size_t rows, size_t columns) {
    run("cusparseLtStructuredDescriptorInit", &matrix, columns, rows, columns, kAlignment, CUDA_R_8I,
        kColumnMajor, kHalfSparse);
  }

  Plan& plan_for(const Gemm& gemm) {
    const std::tuple shape{gemm.rows, gemm.columns, gemm.token_count};
    auto found = plans_.find(shape);
    if (found == plans_.end()) found = plans_.emplace(shape, make_plan(gemm)).first;
    return *found->second;
  }

  std::unique_ptr<Plan> make_plan(const Gemm& gemm) {
    auto plan = std::make_unique<Plan>();
    describe_weights(plan->weights, gemm.rows, gemm.columns);
    run("cusparseLtDenseDescriptorInit", &plan->tokens, gemm.columns, gemm.token_count, gemm.columns,
        kAlignment, CUDA_R_8I, kColumnMajor);
    run("cusparseLtDenseDescriptorInit", &plan->sums, gemm.rows, gemm.token_count, gemm.rows, kAlignment,
        CUDA_R_32I, kColumnMajor);
    run("cusparseLtMatmulDescriptorInit", &plan->product, kTransposed, kPlain, &plan->weights, &plan->tokens,
        &plan->sums, &plan->sums, kComputeInt32);
    run("cusparseLtMatmulAlgSelectionInit", &plan->algorithm, &plan->product, kDefaultAlgorithm);
    run("cusparseLtMatmulPlanInit", &plan->plan, &plan->product, &plan->algorithm);
    size_t bytes = 0;
    run("cusparseLtMatmulGetWorkspace", &plan->plan, &bytes);
    if (bytes > workspace_.size()) workspace_ = gpu_.allocate<std::byte>(bytes);
    return plan;
  }

  void* library_;
  Gpu& gpu_;
  cudaStream_t stream_;
  Opaque handle_{};
  Buffer<std::byte> workspace_;
  std::map<std::tuple<size_t, size_t, size_t>, std::unique_ptr<Plan>> plans_;
};

}  // namespace

std::unique_ptr<SparseGemm> load_sparse_gemm(Gpu& gpu, cudaStream_t stream) {
  void* library = dlopen("libcusparseLt.so.0", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) return nullptr;
  int minor = 0;
  call(library, "cusparseLtGetProperty", MINOR_VERSION, &minor);
  if (minor < kOldestMinorVersion) return nullptr;
  try {
    auto started = std::make_unique<Library>(library, gpu, stream);
    started->try_planning();
    return started;
  } catch (const std::exception&) {
    return nullptr;  // as when it was built for another CUDA; the dense product gives the same integers
  }
}

}  // namespace bitfold::cuda
