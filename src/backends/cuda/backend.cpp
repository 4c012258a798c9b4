#include <mutex>

#include "backends/cuda/product.h"
#include "backends/cuda/sample_kernels.h"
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

  bool has_kernels_for(const ModelSpec& model) const override { return suits_gpu_stack(model); }

  std::unique_ptr<Stack> stack(const ModelSpec& model, const LayerWeights& weights) override {
    return gpu_stack(workspace_, model, weights);
  }

  std::vector<int32_t> draw(const Linear& head, ConstFloats states, size_t vocabulary,
                            std::span<const Draw> draws) override {
    const Floats inputs = workspace_.matrix(workspace_.inputs, states.rows, states.columns);
    const Floats logits =
        workspace_.matrix(workspace_.outputs, states.rows, round_up(head.out_features(), 4));
    gpu_.copy<float>(states, inputs);
    static_cast<const Product&>(head).queue({inputs.data, inputs.stride},
                                            logits.slice_columns(0, head.out_features()), false);
    sample(gpu_, logits.slice_columns(0, vocabulary), draws, workspace_.fit(workspace_.tokens, draws.size()));
    std::vector<int32_t> tokens(draws.size());
    gpu_.copy(workspace_.tokens.data(), tokens.size(), tokens.data());
    gpu_.finish();
    return tokens;
  }

  void accumulate(const device::Accumulation& accumulation) override {
    constexpr size_t kSlabRows = 2048;
    const auto& [part, a, b, factor, c] = accumulation;
    const std::scoped_lock lock(mutex_);
    const Floats right = workspace_.matrix(workspace_.work, b.rows, b.columns);
    workspace_.ferry.to_device(b, right);
    for (size_t first = 0; first < c.rows; first += kSlabRows) {
      const size_t rows = std::min(kSlabRows, c.rows - first);
      const size_t skipped = part == device::Accumulation::Part::Upper ? first : 0;
      const Floats left = workspace_.matrix(workspace_.inputs, rows, a.columns);
      const Floats product = workspace_.matrix(workspace_.outputs, rows, c.columns - skipped);
      workspace_.ferry.to_device(a.slice_rows(first, rows), left);
      gpu_.multiply(left, right.slice_columns(skipped, product.columns), product);
      workspace_.ferry.add_to_host(product, factor, c.block(first, skipped, rows, product.columns));
    }
  }

 private:
  Gpu gpu_;
  Workspace workspace_;
  std::mutex mutex_;
};

}  // namespace
}  // namespace bitfold::cuda

[[gnu::visibility("default")]] bitfold::device::Backend* bitfold_open_cuda_5(
    const bitfold::device::Host& host) {
  return new bitfold::cuda::CudaBackend(host);
}
