#include "base/float8.h"

#include <array>
#include <limits>

namespace bitfold {
namespace {

/// Not zero for an infinity or a NaN. Without branches, so that a loop over codes vectorises.
uint8_t special_bit(const Float8& type, uint8_t code) {
  const auto magnitude = static_cast<uint8_t>(code & ~Float8::kSign);
  const auto too_large = static_cast<uint8_t>(magnitude > static_cast<uint8_t>(type.largest_code));
  const auto negative_zero = static_cast<uint8_t>(code == Float8::kSign);
  return too_large | (negative_zero & static_cast<uint8_t>(!type.has_negative_zero));
}

std::array<float, 256> tabulate(DType dtype) {
  const Float8 type = Float8::of(dtype);
  std::array<float, 256> values{};
  for (uint32_t code = 0; code < values.size(); ++code) {
    const auto magnitude = static_cast<int>(code & ~Float8::kSign);
    const int binade = std::max(0, (magnitude >> type.mantissa_bits) - 1);
    const auto steps = static_cast<float>(magnitude - (binade << type.mantissa_bits));
    const float size = std::ldexp(steps * type.smallest_normal, binade - type.mantissa_bits);
    values[code] = code < Float8::kSign ? size : -size;
    if (special_bit(type, static_cast<uint8_t>(code)) != 0) {
      values[code] = std::numeric_limits<float>::quiet_NaN();
    }
  }
  return values;
}

}  // namespace

std::span<const float, 256> float8_values(DType dtype) {
  static const std::array tables = {tabulate(kFloat8Types[0]), tabulate(kFloat8Types[1]),
                                    tabulate(kFloat8Types[2])};
  return tables[float8_index(dtype)];
}

bool all_finite(DType dtype, std::span<const uint8_t> codes) {
  const Float8 type = Float8::of(dtype);
  const uint8_t* data = codes.data();
  uint8_t special = 0;
#pragma omp simd reduction(| : special)
  for (size_t i = 0; i < codes.size(); ++i) special |= special_bit(type, data[i]);
  return special == 0;
}

}  // namespace bitfold
