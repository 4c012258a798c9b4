// MXFP4: 32 floats of four bits share a power of two.
#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace bitfold {

constexpr size_t kFloat4Block = 32;

/// Twice the values of the codes, so that they are whole.
inline constexpr std::array<int8_t, 16> kFloat4Levels = {0, 1,  2,  3,  4,  6,  8,  12,
                                                         0, -1, -2, -3, -4, -6, -8, -12};

/// Halved, to meet those levels.
inline float float4_scale(uint32_t exponent) {
  return std::bit_cast<float>(exponent < 2 ? 0x200000U << exponent : (exponent - 1U) << 23);
}

}  // namespace bitfold
