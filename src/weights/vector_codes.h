// For kernel sources only.
#pragma once

#include "base/float8.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

inline F32 with_sign_of(F32 source, F32 sizes) {
  return as<F32>(as<U32>(sizes) | (as<U32>(source) & 0x80000000));
}

// Each kind of code gives the nearest one to a quotient, as stored bits and as a value.

struct Int8Codes {
  static constexpr float kLargest = 127;

  static I32 bits(F32 quotients) { return round_to_int(clamp(quotients, -128, kLargest)); }
  static F32 values(F32 quotients) { return to_float(bits(quotients)); }
};

/// `Float8::code` and `Float8::nearest` for vectors, with saturation.
template <DType kDType>
struct Float8Codes {
  static constexpr Float8 kType = Float8::of(kDType);
  static constexpr float kLargest = kType.largest;
  static constexpr int kDroppedBits = 23 - kType.mantissa_bits;

  static F32 rounder(F32 sizes) {
    return as<F32>((as<I32>(max(sizes, splat(kType.smallest_normal))) & 0x7F800000) + (kDroppedBits << 23));
  }
  /// As signed bytes.
  static I32 bits(F32 quotients) {
    const F32 sizes = min(abs(quotients), splat(kLargest));
    const I32 binades = (as<I32>(rounder(sizes)) - as<I32>(rounder(F32{}))) >> kDroppedBits;
    const I32 magnitudes = binades + (as<I32>(sizes + rounder(sizes)) - as<I32>(rounder(sizes)));
    const I32 codes = as<I32>(quotients) < 0 ? magnitudes - 128 : magnitudes;
    return kType.has_negative_zero ? codes : codes & (magnitudes != 0);
  }
  static F32 values(F32 quotients) {
    const F32 sizes = min(abs(quotients), splat(kLargest));
    return with_sign_of(quotients, sizes + rounder(sizes) - rounder(sizes));
  }
};

template <class Body>
auto with_code_type(DType dtype, const Body& body) {
  if (dtype == DType::I8) return body(Int8Codes{});
  if (dtype == DType::F8_E4M3) return body(Float8Codes<DType::F8_E4M3>{});
  if (dtype == DType::F8_E4M3FNUZ) return body(Float8Codes<DType::F8_E4M3FNUZ>{});
  return body(Float8Codes<DType::F8_E5M2>{});
}

}  // namespace bitfold::BITFOLD_ISA
