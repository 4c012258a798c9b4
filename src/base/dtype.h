#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

namespace bitfold {

/// The element types of safetensors, in the order in which a file stores them.
enum class DType {
  U64,
  I64,
  F64,
  C64,
  F32,
  U32,
  I32,
  BF16,
  F16,
  U16,
  I16,
  F8_E5M2FNUZ,
  F8_E4M3FNUZ,
  F8_E8M0,
  F8_E4M3,
  F8_E5M2,
  I8,
  U8,
  F6_E3M2,
  F6_E2M3,
  F4,
  Bool,
};

/// As a safetensors header spells it: "BF16".
std::string_view dtype_name(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);
size_t dtype_bits(DType dtype);
/// In bytes, so not for the types of 4 and 6 bits.
size_t dtype_size(DType dtype);

/// F32, BF16 or F16: the types that dense models come in.
constexpr bool is_dense_float(DType dtype) {
  return dtype == DType::F32 || dtype == DType::BF16 || dtype == DType::F16;
}

/// As config.json spells a dense float: "bfloat16".
std::string_view torch_dtype_name(DType dtype);
/// Takes either spelling of a dense float, in any case, and "fp16" and "fp32".
std::optional<DType> parse_dense_float(std::string_view name);

/// Widens `values.size()` dense floats. `stored` need not be aligned.
void widen(DType dtype, const std::byte* stored, std::span<float> values);
/// Rounds `values` to a dense float type. `stored` need not be aligned.
void narrow(DType dtype, std::span<const float> values, std::byte* stored);

}  // namespace bitfold
