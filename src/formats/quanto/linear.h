#pragma once

#include "backends/linear.h"
#include "backends/runtime.h"
#include "formats/quanto/stored_module.h"

namespace bitfold::quanto {

/// A module that is about to run.
struct Operand {
  const StoredModule& module;
  const std::vector<float>& bias;
};

/// Rounds what goes into `product` and what comes out, if the operands quantize activations. They agree on
/// how the input is rounded.
LinearPtr with_activations(std::span<const Operand> operands, LinearPtr product, Runtime& runtime);

/// Neighbours that can share a kernel and an input are fused.
LinearPtr tuned_linear(std::span<const Operand> operands, Runtime& runtime);

}  // namespace bitfold::quanto
