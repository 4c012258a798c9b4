// The two 16-bit floats. Narrowing rounds to nearest, ties to even, and keeps subnormals, as torch does.
#pragma once

#include <bit>
#include <cstdint>

namespace bitfold {

struct BFloat16 {
  uint16_t bits;

  static constexpr BFloat16 from(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    if ((wide & 0x7FFFFFFF) > 0x7F800000) return {0x7FC0};
    return {static_cast<uint16_t>((wide + 0x7FFF + ((wide >> 16) & 1)) >> 16)};
  }
  constexpr explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Float16 {
  uint16_t bits;

  static constexpr float kLargest = 65504;

  static constexpr Float16 from(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t sign = (wide >> 16) & 0x8000;
    const uint32_t size = wide & 0x7FFFFFFF;
    uint32_t narrow = 0;
    if (size > 0x7F800000) {
      narrow = 0x7E00;
    } else if (size >= std::bit_cast<uint32_t>(65520.0F)) {
      narrow = 0x7C00;
    } else if (size < std::bit_cast<uint32_t>(0x1p-14F)) {
      // Floats near 0.5 are 2^-24 apart, like subnormal halves, so the addition does the rounding.
      narrow = std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
    } else {
      narrow = (size - ((127 - 15) << 23) + 0xFFF + ((size >> 13) & 1)) >> 13;
    }
    return {static_cast<uint16_t>(sign | narrow)};
  }

  constexpr explicit operator float() const {
    const uint32_t sign = (uint32_t{bits} & 0x8000) << 16;
    const uint32_t size = (uint32_t{bits} & 0x7FFF) << 13;
    if (size >= (0x7C00 << 13)) return std::bit_cast<float>(sign | size | 0x7F800000);
    // The product moves the exponent to float's bias, and normalises subnormals.
    return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(std::bit_cast<float>(size) * 0x1p112F));
  }
};

}  // namespace bitfold
