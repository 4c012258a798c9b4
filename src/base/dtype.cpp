#include "base/dtype.h"

#include <array>
#include <cstring>
#include <stdexcept>
#include <string>

#include "base/float16.h"
#include "base/strings.h"

namespace bitfold {
namespace {

struct Description {
  std::string_view name;
  size_t bits;
};

// Indexed by DType.
constexpr auto kDescriptions = std::to_array<Description>({
    {"U64", 64},        {"I64", 64},    {"F64", 64},    {"C64", 64},    {"F32", 32}, {"U32", 32},
    {"I32", 32},        {"BF16", 16},   {"F16", 16},    {"U16", 16},    {"I16", 16}, {"F8_E5M2FNUZ", 8},
    {"F8_E4M3FNUZ", 8}, {"F8_E8M0", 8}, {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"I8", 8},   {"U8", 8},
    {"F6_E3M2", 6},     {"F6_E2M3", 6}, {"F4", 4},      {"BOOL", 8},
});
static_assert(kDescriptions.size() == static_cast<size_t>(DType::Bool) + 1);

template <class Stored>
void widen_from(const std::byte* stored, std::span<float> values) {
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    Stored element;
    std::memcpy(&element, stored + i * sizeof element, sizeof element);
    values[i] = static_cast<float>(element);
  }
}

template <class Stored>
void narrow_to(std::span<const float> values, std::byte* stored) {
#pragma omp simd
  for (size_t i = 0; i < values.size(); ++i) {
    const Stored element = Stored::from(values[i]);
    std::memcpy(stored + i * sizeof element, &element, sizeof element);
  }
}

[[noreturn]] void throw_not_dense(DType dtype) {
  throw std::logic_error(std::string(dtype_name(dtype)) + " is not a dense float type");
}

}  // namespace

std::string_view dtype_name(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].name; }

size_t dtype_bits(DType dtype) { return kDescriptions[static_cast<size_t>(dtype)].bits; }

size_t dtype_size(DType dtype) {
  const size_t bits = dtype_bits(dtype);
  if (bits % 8 != 0) throw std::logic_error(std::string(dtype_name(dtype)) + " is smaller than a byte");
  return bits / 8;
}

std::optional<DType> parse_dtype(std::string_view name) {
  for (size_t i = 0; i < kDescriptions.size(); ++i) {
    if (kDescriptions[i].name == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::string_view torch_dtype_name(DType dtype) {
  if (!is_dense_float(dtype)) throw_not_dense(dtype);
  return dtype == DType::F32 ? "float32" : dtype == DType::BF16 ? "bfloat16" : "float16";
}

std::optional<DType> parse_dense_float(std::string_view name) {
  const std::string lower = ascii_lower(name);
  if (lower == "bf16" || lower == "bfloat16") return DType::BF16;
  if (lower == "f16" || lower == "fp16" || lower == "float16") return DType::F16;
  if (lower == "f32" || lower == "fp32" || lower == "float32") return DType::F32;
  return std::nullopt;
}

void widen(DType dtype, const std::byte* stored, std::span<float> values) {
  switch (dtype) {
    case DType::F32:
      return widen_from<float>(stored, values);
    case DType::BF16:
      return widen_from<BFloat16>(stored, values);
    case DType::F16:
      return widen_from<Float16>(stored, values);
    default:
      throw_not_dense(dtype);
  }
}

void narrow(DType dtype, std::span<const float> values, std::byte* stored) {
  switch (dtype) {
    case DType::F32:
      if (!values.empty()) std::memcpy(stored, values.data(), values.size_bytes());
      return;
    case DType::BF16:
      return narrow_to<BFloat16>(values, stored);
    case DType::F16:
      return narrow_to<Float16>(values, stored);
    default:
      throw_not_dense(dtype);
  }
}

}  // namespace bitfold
