#include "backends/cuda/held_input.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"

namespace bitfold::cuda {
namespace {

/// Kernels scatter, so that they read a token in order.
std::vector<Route> routes_of(const device::Input& input) {
  std::vector<Route> routes(input.sources.empty() ? 0 : round_up(input.features, 4), Route{-1, 0});
  for (size_t column = 0; column < input.sources.size(); ++column) {
    routes[input.sources[column]] = {static_cast<int>(column), input.factors[column]};
  }
  return routes;
}

std::vector<float> codebook_of(const device::Input& input) {
  std::vector<float> codebook = input.levels;
  codebook.insert(codebook.end(), input.boundaries.begin(), input.boundaries.end());
  return codebook;
}

}  // namespace

Grid grid_of(DType codes) {
  switch (codes) {
    case DType::F8_E4M3:
      return {3, -6, -448, 448};
    case DType::F8_E4M3FNUZ:
      return {3, -7, -240, 240};
    case DType::F8_E5M2:
      return {2, -14, -57344, 57344};
    default:
      return {7, 7, -128, 127};
  }
}

HeldInput::HeldInput(Gpu& gpu, const device::Input& input)
    : offsets_(gpu.upload(input.offsets)),
      routes_(gpu.upload(routes_of(input))),
      codebook_(gpu.upload(codebook_of(input))),
      preparation_{
          .features = static_cast<int>(input.features),
          .columns = static_cast<int>(input.columns()),
          .offsets = offsets_.data(),
          .routes = routes_.data(),
          .hadamard_block = static_cast<int>(input.hadamard_block),
          .rounding = input.rounding,
          .gives_bytes = input.gives_bytes(),
          .grid = grid_of(input.codes),
          .scale = input.scale,
          .epsilon = input.epsilon,
          .codebook = codebook_.data(),
          .levels = static_cast<int>(input.levels.size()),
          .largest_level = input.levels.empty() ? 0 : std::max(-input.levels.front(), input.levels.back())} {}

}  // namespace bitfold::cuda
