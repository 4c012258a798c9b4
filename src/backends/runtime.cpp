#include "backends/runtime.h"

#include "backends/cuda/host/cuda_loader.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

std::shared_ptr<device::Backend> open_backend(const RuntimeOptions& options, ThreadPool& pool) {
  if (options.device == Device::Cpu) return nullptr;
  if (options.exact) {
    throw UsageError("--device cuda", "the exact path runs only on the CPU", "leave out --exact or --device");
  }
  return open_cuda(pool);
}

}  // namespace

Runtime::Runtime(const RuntimeOptions& options)
    : pool(options.threads),
      isa(options.isa.value_or(default_isa())),
      exact(options.exact),
      activation_bits(options.activation_bits),
      backend(open_backend(options, pool)) {}

}  // namespace bitfold
