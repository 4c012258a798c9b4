#include "backends/backend.h"

#include <algorithm>

#include "backends/cpu/products/cpu_linear.h"
#include "backends/cpu/stack.h"
#include "backends/cuda/host/device_backend.h"
#include "backends/cuda/host/lowering.h"

namespace bitfold {

LinearPtr make_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  if (!runtime.backend) return cpu_linear(matrices, runtime);
  std::vector<device::Matrix> lowered;
  for (const CodedMatrix& matrix : matrices)
    std::ranges::move(lower_for_cuda(matrix), std::back_inserter(lowered));
  return runtime.backend->linear(lowered);
}

std::unique_ptr<Stack> make_stack(const ModelSpec& model, const LayerWeights& weights, Runtime& runtime) {
  return runtime.backend && runtime.backend->has_kernels_for(model)
             ? runtime.backend->stack(model, weights)
             : cpu_stack(model, model.layers, weights, runtime);
}

}  // namespace bitfold
