// Norms that a product cannot take in on its way. All pointers here are into device memory.
#pragma once

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// Rows have no gaps between them.
struct Normalization {
  const float* inputs;
  float* outputs;
  int tokens;
  int width;
  const float* weights;
  /// Null for an RMS norm. A LayerNorm also subtracts the mean.
  const float* biases;
  float epsilon;
  /// To what `outputs` hold.
  bool adds;
};

void normalize(Gpu& gpu, const Normalization& normalization);

}  // namespace bitfold::cuda
