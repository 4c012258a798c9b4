#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "formats/orbitquant/kernels.h"

namespace bitfold::orbitquant {

/// RPBH: a seeded permutation, seeded signs, then a Hadamard transform of each block.
class Rotation {
 public:
  /// `block` is a power of two that divides `width`.
  Rotation(size_t width, uint32_t seed, size_t block);

  size_t block() const { return block_; }
  const std::vector<uint32_t>& permutation() const { return permutation_; }
  const std::vector<float>& signs() const { return signs_; }

  /// Rotates `x / divisor`.
  void apply(const OrbitKernels& kernels, std::span<const float> x, std::span<float> rotated,
             float divisor = 1) const;
  /// Uses `rotated` up.
  void undo(const OrbitKernels& kernels, std::span<float> rotated, std::span<float> x) const;

 private:
  size_t block_;
  std::vector<uint32_t> permutation_;
  std::vector<float> signs_;
};

}  // namespace bitfold::orbitquant
