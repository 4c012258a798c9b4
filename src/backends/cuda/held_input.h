#pragma once

#include "backends/cuda/product_kernels.h"

namespace bitfold::cuda {

/// `codes` is I8 or a float8.
Grid grid_of(DType codes);

/// A `device::Input` in device memory.
class HeldInput {
 public:
  HeldInput(Gpu& gpu, const device::Input& input);

  const Preparation& preparation() const { return preparation_; }

 private:
  Buffer<float> offsets_;
  Buffer<Route> routes_;
  Buffer<float> codebook_;
  Preparation preparation_;
};

}  // namespace bitfold::cuda
