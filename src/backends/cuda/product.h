#pragma once

#include <vector>

#include "backends/cuda/held_input.h"
#include "backends/cuda/held_weights.h"
#include "backends/cuda/workspace.h"

namespace bitfold::cuda {

/// A Linear whose weights are on the GPU.
class Product final : public Linear {
 public:
  /// Up to this many tokens, weights may be streamed. More are always a batch.
  static constexpr size_t kMaxStreamedTokens = 16;

  Product(Workspace& workspace, std::span<const device::Matrix> matrices);

  /// For tokens and outputs in host memory.
  void apply(ConstFloats x, Floats y) const override;

  /// Queues the product for tokens and outputs in device memory. With `adds`, it adds to `y`.
  void queue(const Source& source, Floats y, bool adds) const;

 private:
  /// What runs as one matrix.
  struct Part {
    HeldInput input;
    HeldWeights held;
    size_t first_output;
    bool continues;
  };

  /// Each fills in the operands that it needs.
  void queue_streamed(Multiplication product) const;
  void queue_panels(Multiplication product) const;
  void queue_gemm(Multiplication product, const HeldWeights& held) const;
  void queue_preparation(Multiplication& product) const;

  Workspace& workspace_;
  std::vector<Part> parts_;
};

}  // namespace bitfold::cuda
