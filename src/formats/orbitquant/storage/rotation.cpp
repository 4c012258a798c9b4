#include "formats/orbitquant/storage/rotation.h"

#include <numeric>
#include <random>

namespace bitfold::orbitquant {

// The draws are those of torch's randperm, then its randint.
Transform make_rotation(size_t width, uint32_t seed, size_t block) {
  std::mt19937 draw(seed);
  std::vector<uint32_t> permutation(width);
  std::iota(permutation.begin(), permutation.end(), 0);
  for (size_t i = 0; i + 1 < width; ++i) std::swap(permutation[i], permutation[i + draw() % (width - i)]);
  std::vector<float> signs(width);
  for (float& sign : signs) sign = draw() % 2 == 1 ? 1 : -1;
  return {std::move(permutation), std::move(signs), block};
}

}  // namespace bitfold::orbitquant
