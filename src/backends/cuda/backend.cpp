#include "backends/cuda/product.h"
#include "backends/cuda/stack.h"

namespace bitfold::cuda {
namespace {

class CudaBackend final : public device::Backend {
 public:
  explicit CudaBackend(const device::Host& host) : gpu_(host), workspace_(gpu_) {}

  device::Properties properties() const override {
    const Gpu::Traits& traits = gpu_.traits();
    return {traits.name, traits.capability, traits.memory_bytes};
  }
  bool has_sparse_product() override { return gpu_.has_sparse_product(); }

  LinearPtr linear(std::span<const device::Matrix> matrices) override {
    return std::make_unique<Product>(workspace_, matrices);
  }

  std::unique_ptr<Stack> stack(const ModelSpec& model, const LayerWeights& weights) override {
    return gpu_stack(workspace_, model, weights);
  }

 private:
  Gpu gpu_;
  Workspace workspace_;
};

}  // namespace
}  // namespace bitfold::cuda

[[gnu::visibility("default")]] bitfold::device::Backend* bitfold_open_cuda_2(
    const bitfold::device::Host& host) {
  return new bitfold::cuda::CudaBackend(host);
}
