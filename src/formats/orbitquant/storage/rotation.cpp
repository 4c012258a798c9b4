#include "formats/orbitquant/storage/rotation.h"

#include <numeric>
#include <random>

namespace bitfold::orbitquant {

// The draws are those of torch's randperm, then its randint.
Rotation::Rotation(size_t width, uint32_t seed, size_t block)
    : block_(block), permutation_(width), signs_(width) {
  std::mt19937 draw(seed);
  std::iota(permutation_.begin(), permutation_.end(), 0);
  for (size_t i = 0; i + 1 < width; ++i) std::swap(permutation_[i], permutation_[i + draw() % (width - i)]);
  for (float& sign : signs_) sign = draw() % 2 == 1 ? 1 : -1;
}

void Rotation::apply(const OrbitKernels& kernels, std::span<const float> x, std::span<float> rotated,
                     float divisor) const {
  kernels.gather(x.data(), permutation_.data(), signs_.data(), rotated);
  if (divisor != 1) kernels.divide(rotated, divisor);
  kernels.hadamard(rotated, block_);
}

void Rotation::undo(const OrbitKernels& kernels, std::span<float> rotated, std::span<float> x) const {
  kernels.hadamard(rotated, block_);
  for (size_t i = 0; i < rotated.size(); ++i) x[permutation_[i]] = signs_[i] * rotated[i];
}

}  // namespace bitfold::orbitquant
