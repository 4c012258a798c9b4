#pragma once

#include <vector>

#include "backends/cuda/held_input.h"
#include "backends/cuda/held_weights.h"
#include "backends/cuda/workspace.h"

namespace bitfold::cuda {

/// A Linear whose weights are on the GPU.
class Product final : public Linear {
 public:
  /// Up to this many tokens, weights may be streamed. Beyond it they always go through a library.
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

  void queue_streamed(const Part& part, const Source& source, size_t tokens, const Outputs& outputs) const;
  void queue_batch(const Part& part, const Source& source, size_t tokens, const Outputs& outputs) const;
  void queue_preparation(const Part& part, const Source& source, Operands& operands) const;

  Workspace& workspace_;
  std::vector<Part> parts_;
};

}  // namespace bitfold::cuda
