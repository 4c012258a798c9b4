#include "backends/cpu/products/float8_linear.h"

#include <array>
#include <limits>

#include "backends/cpu/kernels/vector_kernels.h"
#include "backends/cpu/products/integer_linear.h"
#include "base/float8.h"

namespace bitfold {
namespace {

/// For the rows whose largest code has one exponent field.
struct Recoding {
  Recoding() = default;
  Recoding(std::span<const float, 256> values, float largest)
      : unit(std::ldexp(1.0F, std::ilogb(largest) - 10)) {
    for (size_t code = 0; code < values.size(); ++code) {
      if (!(std::abs(values[code]) <= largest)) continue;
      const float value = values[code] / unit;
      const int exponent = std::ilogb(std::max(std::abs(value), 8.0F)) - 3;
      const auto mantissa = static_cast<int>(std::nearbyint(std::ldexp(value, -exponent)));
      const auto square = static_cast<uint32_t>(mantissa * mantissa) << 2 * exponent;
      entries[code] = square << 8 | static_cast<uint8_t>(mantissa * 8 + exponent);
    }
  }

  /// The value of the integer 1.
  float unit = 1;
  /// The new byte, under the square of its integer.
  std::array<uint32_t, 256> entries{};
};

/// Indexed by the exponent field.
std::vector<Recoding> make_recodings(DType dtype) {
  const Float8 type = Float8::of(dtype);
  const std::span<const float, 256> values = float8_values(dtype);
  std::vector<Recoding> recodings(Float8::kSign >> type.mantissa_bits);
  for (uint32_t field = 0; field < recodings.size(); ++field) {
    recodings[field] = {values, values[std::min(((field + 1) << type.mantissa_bits) - 1, type.largest_code)]};
  }
  return recodings;
}

const Recoding& recoding_for(DType dtype, std::span<const uint8_t> row) {
  static const std::array tables = {make_recodings(kFloat8Types[0]), make_recodings(kFloat8Types[1]),
                                    make_recodings(kFloat8Types[2])};
  const uint8_t* codes = row.data();
  uint8_t largest = 0;
#pragma omp simd reduction(max : largest)
  for (size_t i = 0; i < row.size(); ++i) {
    const auto magnitude = static_cast<uint8_t>(codes[i] & ~Float8::kSign);
    largest = magnitude > largest ? magnitude : largest;
  }
  return tables[float8_index(dtype)][largest >> Float8::of(dtype).mantissa_bits];
}

/// The finest 16-bit rounding that cannot overflow: a dot product is at most the product of the two lengths.
class LengthRounding final : public InputRounding {
 public:
  LengthRounding(float longest_row, Isa isa) : longest_row_(longest_row), kernels_(vector_kernels(isa)) {}

  int largest_code() const override { return std::numeric_limits<int16_t>::max(); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const auto limit = static_cast<float>(largest_code());
    const float finest =
        std::max(kernels_.magnitudes(token).largest / limit, std::numeric_limits<float>::min());
    const float factor = 1 / finest;
    const float* values = token.data();
    float squares = 0;
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < token.size(); ++i) squares += (values[i] * factor) * (values[i] * factor);
    // Rounding at most doubles a value, so half of the 31 bits' range is kept back.
    const float scale = finest * std::max(std::sqrt(squares) * longest_row_ / 0x1p30F, 1.0F);
    kernels_.round_scaled(token, 1 / scale, limit, codes.data());
    return scale;
  }

 private:
  float longest_row_;
  const VectorKernels& kernels_;
};

}  // namespace

Float8Matrix::Float8Matrix(size_t columns, DType dtype, IntegerMatrix::RowReader read_row,
                           std::vector<float> scales, std::vector<float> bias, Runtime& runtime)
    : lengths(scales.size()),
      integers(IntegerMatrix::floating(
          columns,
          [&](size_t row, std::span<uint8_t> codes) {
            read_row(row, codes);
            const Recoding& recoding = recoding_for(dtype, codes);
            uint64_t squares = 0;
            for (uint8_t& code : codes) {
              const uint32_t entry = recoding.entries[code];
              squares += entry >> 8;
              code = static_cast<uint8_t>(entry);
            }
            lengths[row] = std::sqrt(static_cast<float>(squares));
            scales[row] *= recoding.unit;
          },
          scales, std::move(bias), runtime)) {
  integers.set_scales(scales);
}

LinearPtr float8_linear(std::vector<Float8Matrix> matrices, Runtime& runtime) {
  std::vector<IntegerMatrix> integers;
  integers.reserve(matrices.size());
  float longest_row = 0;
  for (Float8Matrix& matrix : matrices) {
    longest_row = std::max(longest_row, std::ranges::max(matrix.lengths));
    integers.push_back(std::move(matrix.integers));
  }
  return integer_linear(std::move(integers), std::make_unique<LengthRounding>(longest_row, runtime.isa),
                        runtime);
}

}  // namespace bitfold
