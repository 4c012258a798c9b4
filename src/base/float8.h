// The 8-bit floats, as torch defines them. Rounding is to nearest with ties to even, and keeps subnormals.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

#include "base/dtype.h"

namespace bitfold {

constexpr std::array kFloat8Types = {DType::F8_E4M3, DType::F8_E4M3FNUZ, DType::F8_E5M2};

constexpr size_t float8_index(DType dtype) {
  return std::ranges::find(kFloat8Types, dtype) - kFloat8Types.begin();
}

struct Float8 {
  static constexpr uint32_t kSign = 0x80;

  int mantissa_bits;
  float smallest_normal;
  float largest;
  /// The code of `largest`. Those above it are infinite or NaN.
  uint32_t largest_code;
  /// Otherwise that code is the only NaN.
  bool has_negative_zero;

  static constexpr Float8 of(DType dtype) {
    if (dtype == DType::F8_E4M3) return {3, 0x1p-6F, 448, 0x7E, true};
    if (dtype == DType::F8_E4M3FNUZ) return {3, 0x1p-7F, 240, 0x7F, false};
    return {2, 0x1p-14F, 57344, 0x7B, true};
  }

  /// For magnitudes up to `largest`, as is `code`.
  float nearest(float value) const {
    const float size = std::abs(value);
    return std::copysign(size + rounder(size) - rounder(size), value);
  }

  uint8_t code(float value) const {
    const auto bits = [](float number) { return std::bit_cast<uint32_t>(number); };
    const float size = std::abs(value);
    const uint32_t binades = (bits(rounder(size)) - bits(rounder(0))) >> (23 - mantissa_bits);
    const uint32_t magnitude = binades + bits(size + rounder(size)) - bits(rounder(size));
    const uint32_t sign = magnitude != 0 || has_negative_zero ? bits(value) >> 24 & kSign : 0;
    return static_cast<uint8_t>(sign | magnitude);
  }

 private:
  /// A power of two whose neighbours are one step of this type apart, so that adding it does the rounding.
  float rounder(float size) const {
    const uint32_t exponent = std::bit_cast<uint32_t>(std::max(size, smallest_normal)) & 0x7F800000;
    return std::bit_cast<float>(exponent + ((23 - mantissa_bits) << 23));
  }
};

/// The value of each code. Infinities read as NaN.
std::span<const float, 256> float8_values(DType dtype);

bool all_finite(DType dtype, std::span<const uint8_t> codes);

}  // namespace bitfold
