// Puts rows into the tiles that tiles.h describes.
#pragma once

#include <optional>

#include "backends/cuda/host/device_matrix.h"
#include "backends/cuda/tiles.h"

namespace bitfold::cuda {

/// The smallest that holds weights of this scheme, which are neither dense nor vectors.
std::optional<TileCoding> tile_coding_for(const device::Scheme& scheme);

/// A scheme's levels, as a coding looks them up.
struct HeldTable {
  HeldTable(const TileCoding& coding, const std::array<int8_t, 16>& levels);

  /// From a scheme's codes to those of `entries`.
  void renumber(std::span<uint8_t> codes) const;

  std::array<int8_t, 16> entries;
  std::array<uint8_t, 16> places{};
};

/// The rest add to a tile that starts out as zeros. `row` is a row's place in it.
void pack_codes(const TileCoding& coding, std::span<const uint8_t> codes, size_t row, std::byte* tile);

/// Returns what it has divided the row by, so that its factors suit halves.
float pack_factors(const TileCoding& coding, const device::Scheme& scheme, const BlockRow& blocks, size_t row,
                   std::byte* tile);

void pack_fields(int lane_words, std::span<const uint32_t> fields, size_t row, std::byte* tile);

}  // namespace bitfold::cuda
