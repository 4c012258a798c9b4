#pragma once

#include <span>
#include <string>
#include <vector>

#include "backends/cpu/kernels/vector_kernels.h"
#include "model/weights.h"

namespace bitfold {

class RmsNorm {
 public:
  RmsNorm(const Weights& weights, const std::string& module, size_t width, float epsilon)
      : epsilon_(epsilon), kernels_(&vector_kernels(weights.runtime().isa)) {
    const Checkpoint& stored = weights.checkpoint();
    stored.check(module, [&] { gains_ = stored.at(module + ".weight").expect_shape({width}).floats(); });
  }

  void apply(std::span<const float> x, std::span<float> y) const {
    kernels_->rms_norm(x, gains_.data(), epsilon_, y.data());
  }
  void apply(std::span<float> x) const { apply(x, x); }

  std::span<const float> gains() const { return gains_; }

 private:
  std::vector<float> gains_;
  float epsilon_;
  const VectorKernels* kernels_;
};

}  // namespace bitfold
