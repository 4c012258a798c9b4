#include "weights/codes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/float16.h"
#include "base/float8.h"

namespace bitfold {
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
  const std::span<const float, 256> table = float8_values(dtype);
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
  for (size_t i = 0; i < values.size(); ++i) codes[i] = std::byte{type.code(values[i])};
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

}  // namespace bitfold
