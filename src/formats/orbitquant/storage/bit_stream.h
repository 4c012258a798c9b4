// A matrix's indices form one stream, lowest bit first. Rows are not padded, so a row may start mid-byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/arithmetic.h"

namespace bitfold::orbitquant {

/// This many indices fill whole bytes at any width.
constexpr size_t kIndicesPerWord = 8;

constexpr size_t packed_bytes(size_t indices, size_t bits) { return ceil_div(indices * bits, 8); }

/// Packs in place, and returns the part of `indices` that then holds the stream.
std::span<uint8_t> pack_indices(std::span<uint8_t> indices, size_t bits);

/// Fills `indices` from the stream's `first` index on.
void unpack_indices(std::span<const std::byte> stream, size_t bits, size_t first, std::span<uint8_t> indices);

}  // namespace bitfold::orbitquant
