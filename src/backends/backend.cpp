#include "backends/backend.h"

#include <algorithm>

#include "backends/cpu/products/cpu_linear.h"
#include "backends/cpu/stack.h"
#include "backends/cuda/host/device_backend.h"
#include "backends/cuda/host/lowering.h"
#include "bitfold/error.h"

namespace bitfold {

LinearPtr make_linear(std::span<const CodedMatrix> matrices, Runtime& runtime) {
  if (!runtime.backend) return cpu_linear(matrices, runtime);
  std::vector<device::Matrix> lowered;
  for (const CodedMatrix& matrix : matrices)
    std::ranges::move(lower_for_cuda(matrix), std::back_inserter(lowered));
  return runtime.backend->linear(lowered);
}

std::unique_ptr<Stack> make_stack(const ModelSpec& model, const LayerWeights& weights, Runtime& runtime,
                                  CacheType cache_type) {
  if (!runtime.backend || !runtime.backend->has_kernels_for(model))
    return cpu_stack(model, model.layers, weights, runtime, cache_type);
  if (cache_type == CacheType::F16) return runtime.backend->stack(model, weights);
  throw UsageError("--cache-type q8", "the GPU keeps this model's cache only in 16 bits",
                   "leave the option out, or run on the CPU");
}

}  // namespace bitfold
