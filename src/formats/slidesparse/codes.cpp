#include "formats/slidesparse/codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/float16.h"

namespace bitfold::slidesparse {
namespace {

struct CodeType {
  DType dtype;
  std::string_view name;
  float largest;
};

constexpr auto kCodeTypes = std::to_array<CodeType>({
    {DType::I8, "int8", 127},
    {DType::F8_E4M3, "fp8_e4m3", 448},
    {DType::F8_E5M2, "fp8_e5m2", 57344},
    {DType::BF16, "bf16", 0x1.FEp127F},
    {DType::F16, "f16", Float16::kLargest},
    {DType::F32, "f32", std::numeric_limits<float>::max()},
});

const CodeType& code_type(DType dtype) { return *std::ranges::find(kCodeTypes, dtype, &CodeType::dtype); }

/// Both 8-bit floats are the top bits of a half: E5M2 as it stands, and E4M3 with a shorter exponent.
struct Float8 {
  int mantissa_bits;
  float smallest_normal;
  float per_half;  ///< the value, over that of the half with the same exponent and mantissa fields

  static constexpr Float8 of(DType dtype) {
    return dtype == DType::F8_E4M3 ? Float8{3, 0x1p-6F, 256} : Float8{2, 0x1p-14F, 1};
  }

  float value(uint32_t code) const {
    const auto half = static_cast<uint16_t>((code & 0x80) << 8 | (code & 0x7F) << (10 - mantissa_bits));
    return (code & 0x7F) == 0x7F ? std::numeric_limits<float>::quiet_NaN()
                                 : static_cast<float>(Float16{half}) * per_half;
  }

  /// Of a value that the type holds.
  std::byte code(float value) const {
    const uint32_t half = Float16::from(value / per_half).bits;
    return static_cast<std::byte>((half & 0x8000) >> 8 | (half & 0x7FFF) >> (10 - mantissa_bits));
  }

  /// Adds a power of two whose neighbours are one step of this type apart, so that the sum does the rounding.
  float nearest(float value) const {
    const float size = std::abs(value);
    const uint32_t exponent = std::bit_cast<uint32_t>(std::max(size, smallest_normal)) & 0x7F800000;
    const auto shift = std::bit_cast<float>(exponent + ((23 - mantissa_bits) << 23));
    return std::copysign(size + shift - shift, value);
  }
};

std::array<float, 256> float8_values(DType dtype) {
  std::array<float, 256> values{};
  for (uint32_t code = 0; code < values.size(); ++code) values[code] = Float8::of(dtype).value(code);
  return values;
}

template <class Round>
void round_within(float lowest, float highest, std::span<float> values, Round round) {
  float* data = values.data();
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    const float raised = data[i] < lowest ? lowest : data[i];
    data[i] = raised > highest ? highest : raised;
  }
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) data[i] = round(data[i]);
}

}  // namespace

std::string_view code_type_name(DType dtype) { return code_type(dtype).name; }

std::optional<DType> parse_code_type(std::string_view name) {
  const auto* found = std::ranges::find(kCodeTypes, name, &CodeType::name);
  return found == kCodeTypes.end() ? std::nullopt : std::optional(found->dtype);
}

float largest_code(DType dtype) { return code_type(dtype).largest; }

void widen_codes(DType dtype, const std::byte* codes, std::span<float> values) {
  if (is_dense_float(dtype)) return widen(dtype, codes, values);
  if (dtype == DType::I8) {
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] = static_cast<int8_t>(codes[i]);
    return;
  }
  static const std::array tables = {float8_values(DType::F8_E4M3), float8_values(DType::F8_E5M2)};
  const std::array<float, 256>& table = tables[dtype == DType::F8_E4M3 ? 0 : 1];
  for (size_t i = 0; i < values.size(); ++i) values[i] = table[static_cast<uint8_t>(codes[i])];
}

void round_to_codes(DType dtype, std::span<float> values) {
  const float limit = largest_code(dtype);
  if (dtype == DType::I8) {
    round_within(-128, limit, values, [](float value) { return value + 0x1.8p23F - 0x1.8p23F; });
  } else if (is_float8(dtype)) {
    round_within(-limit, limit, values, [type = Float8::of(dtype)](float v) { return type.nearest(v); });
  } else if (dtype == DType::BF16) {
    round_within(-limit, limit, values, [](float value) { return float{BFloat16::from(value)}; });
  } else if (dtype == DType::F16) {
    round_within(-limit, limit, values, [](float value) { return float{Float16::from(value)}; });
  }
}

void narrow_to_codes(DType dtype, std::span<float> values, std::byte* codes) {
  round_to_codes(dtype, values);
  if (is_dense_float(dtype)) return narrow(dtype, values, codes);
  if (dtype == DType::I8) {
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) codes[i] = static_cast<std::byte>(static_cast<int>(values[i]));
    return;
  }
  const Float8 type = Float8::of(dtype);
  for (size_t i = 0; i < values.size(); ++i) codes[i] = type.code(values[i]);
}

MagnitudeRange magnitude_range(DType dtype, ConstBytes codes) {
  return with_code_bits(dtype, [&]<class Code>(Code) {
    using Bits = typename Code::Bits;
    // Less one, zero wraps around to the top and stays out of the minimum.
    Bits below_smallest = std::numeric_limits<Bits>::max();
    Bits largest = 0;
    const size_t count = Code::count(codes);
#pragma omp simd reduction(min : below_smallest) reduction(max : largest)
    for (size_t i = 0; i < count; ++i) {
      const Bits size = Code::magnitude(Code::at(codes.data(), i));
      const auto below = static_cast<Bits>(size - 1);
      below_smallest = below < below_smallest ? below : below_smallest;
      largest = size > largest ? size : largest;
    }
    const std::array ends = {static_cast<Bits>(below_smallest + 1), largest};
    std::array<float, 2> values{};
    widen_codes(dtype, std::as_bytes(std::span(ends)).data(), values);
    return MagnitudeRange{std::abs(values[0]), std::abs(values[1])};
  });
}

}  // namespace bitfold::slidesparse
