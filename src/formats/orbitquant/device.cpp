#include "formats/orbitquant/device.h"

namespace bitfold::orbitquant {
namespace {

device::Input rotated_input(size_t width, Activations activations, const Bases& bases) {
  const std::shared_ptr<const Rotation> rotation = bases.rotation(width);
  device::Input input{.features = width,
                      .sources = rotation->permutation(),
                      .factors = rotation->signs(),
                      .hadamard_block = rotation->block()};
  if (activations.bits == kUnroundedBits) return input;

  const Codebook& codebook = bases.codebook(width, activations.bits);
  input.rounding = device::Rounding::Direction;
  input.boundaries = codebook.boundaries;
  input.epsilon = activations.epsilon;
  // Bytes are too coarse a stand-in for more centroids than this.
  constexpr size_t kMaxByteLevels = 16;
  if (codebook.centroids.size() <= kMaxByteLevels) {
    const Surrogate& surrogate = bases.surrogates(width, activations.bits).back();
    input.levels.assign(surrogate.codes.begin(), surrogate.codes.end());
    input.scale = surrogate.scale;
  } else {
    input.levels = codebook.centroids;
    input.codes = DType::F32;
  }
  return input;
}

}  // namespace

device::Matrix device_matrix(const RotatedProjection& projection, Activations activations,
                             const Bases& bases) {
  const StoredModule& module = projection.module;
  const PackedModule& layout = module.layout;
  const Surrogate& surrogate = bases.surrogates(layout.in_features, layout.bits).back();
  device::Matrix matrix{.scheme = {.input = rotated_input(layout.in_features, activations, bases)},
                        .rows = layout.out_features,
                        .scales = module.read_scales(0, layout.out_features),
                        .bias = projection.bias};
  for (float& scale : matrix.scales) scale *= surrogate.scale;

  const bool fits_table = surrogate.codes.size() <= matrix.scheme.table.size();
  if (fits_table) {
    matrix.scheme.coding = device::Coding::Table;
    matrix.scheme.bits = layout.bits <= 2 ? 2 : 4;
    std::ranges::copy(surrogate.codes, matrix.scheme.table.begin());
  }
  matrix.read_row = [&module, &surrogate, fits_table](size_t row, std::span<std::byte> stored) {
    const std::span indices(reinterpret_cast<uint8_t*>(stored.data()), stored.size());
    module.read_indices(row, indices);
    if (fits_table) return;
    for (uint8_t& index : indices) index = static_cast<uint8_t>(surrogate.codes[index]);
  };
  return matrix;
}

}  // namespace bitfold::orbitquant
