// A code is a weight as it is stored, before its scale: I8, F8_E4M3, F8_E5M2 or a dense float. Codes need not
// be aligned.
#pragma once

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include "base/dtype.h"

namespace bitfold {

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

constexpr bool is_float8(DType dtype) { return dtype == DType::F8_E4M3 || dtype == DType::F8_E5M2; }
/// Codes of these types come with a scale, and dense floats without.
constexpr bool is_scaled(DType dtype) { return dtype == DType::I8 || is_float8(dtype); }

/// As upstream's `output_dtype` spells it: "int8", "fp8_e4m3"; and "bf16".
std::string_view code_type_name(DType dtype);
std::optional<DType> parse_code_type(std::string_view name);
float largest_code(DType dtype);

void widen_codes(DType dtype, const std::byte* codes, std::span<float> values);
/// Both round finite values to the nearest code, with ties to even, and saturate.
void round_to_codes(DType dtype, std::span<float> values);
void narrow_to_codes(DType dtype, std::span<float> values, std::byte* codes);

struct MagnitudeRange {
  float smallest;  ///< of the codes that are not zero, if there are any
  float largest;   ///< not finite if any code is not

  /// Every code is zero or ±`largest`.
  bool is_ternary() const { return smallest == largest; }
};

MagnitudeRange magnitude_range(DType dtype, ConstBytes codes);

/// Codes as bits, for work that only moves them and tells zeros from the rest.
template <class Unsigned, bool kIsFloat>
struct CodeBits {
  using Bits = Unsigned;
  static constexpr auto kSign = static_cast<Bits>(Bits{1} << (8 * sizeof(Bits) - 1));

  static size_t count(ConstBytes codes) { return codes.size() / sizeof(Bits); }

  /// -0 reads as +0.
  static Bits at(const std::byte* codes, size_t index) {
    Bits bits;
    std::memcpy(&bits, codes + index * sizeof bits, sizeof bits);
    return kIsFloat && bits == kSign ? 0 : bits;
  }
  static void put(std::byte* codes, size_t index, Bits bits) {
    std::memcpy(codes + index * sizeof bits, &bits, sizeof bits);
  }

  /// Magnitudes keep their order as integers, and infinity and NaN come out on top.
  static Bits magnitude(Bits bits) {
    return static_cast<Bits>(kIsFloat ? bits & ~kSign : bits >= kSign ? -bits : bits);
  }
};

/// Calls `body` with the CodeBits of `dtype`.
template <class Body>
auto with_code_bits(DType dtype, const Body& body) {
  if (dtype == DType::I8) return body(CodeBits<uint8_t, false>{});
  if (is_float8(dtype)) return body(CodeBits<uint8_t, true>{});
  if (dtype == DType::F32) return body(CodeBits<uint32_t, true>{});
  return body(CodeBits<uint16_t, true>{});
}

}  // namespace bitfold
