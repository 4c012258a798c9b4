#include "kernels/runtime.h"

#include "bitfold/error.h"

namespace bitfold {

Runtime::Runtime(const RuntimeOptions& options)
    : pool(options.threads),
      isa(options.isa.value_or(available_isas().back())),
      exact(options.exact),
      activation_bits(options.activation_bits) {
  if (options.device == Device::Cuda) {
    throw Error("--device cuda", "this build has no CUDA back end", "use --device cpu");
  }
}

}  // namespace bitfold
