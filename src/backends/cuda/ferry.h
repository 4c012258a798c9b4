#pragma once

#include "backends/cuda/gpu.h"

namespace bitfold::cuda {

/// Moves matrices between host memory and the GPU's. The driver would copy a large one on a single thread,
/// several times slower than the bus; this shares it out, through memory that the GPU can reach.
class Ferry {
 public:
  explicit Ferry(Gpu& gpu) : gpu_(gpu) {}

  void to_device(ConstFloats from, Floats to);
  /// These two wait for the result.
  void to_host(ConstFloats from, Floats to);
  void add_to_host(ConstFloats from, float factor, Floats to);

 private:
  /// Cuts a matrix into loads, and gives each a place.
  void for_each_load(size_t rows, size_t columns, FunctionRef<void(size_t first_row, Floats load)> carry);
  void for_each_row(ConstFloats load, FunctionRef<void(size_t row)> work) const;
  void fetch(ConstFloats from, FunctionRef<void(size_t row, std::span<const float> values)> take);

  Gpu& gpu_;
  Buffer<float> deck_;
};

}  // namespace bitfold::cuda
