#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "base/dtype.h"

namespace bitfold::gguf {

/// By the numbers that files store.
enum class Type : uint8_t {
  F32 = 0,
  F16 = 1,
  Q4_0 = 2,
  Q4_1 = 3,
  Q5_0 = 6,
  Q5_1 = 7,
  Q8_0 = 8,
  Q2_K = 10,
  Q3_K = 11,
  Q4_K = 12,
  Q5_K = 13,
  Q6_K = 14,
  IQ2_XXS = 16,
  IQ2_XS = 17,
  IQ3_XXS = 18,
  IQ1_S = 19,
  IQ4_NL = 20,
  IQ3_S = 21,
  IQ2_S = 22,
  IQ4_XS = 23,
  IQ1_M = 29,
  BF16 = 30,
  TQ1_0 = 34,
  TQ2_0 = 35,
  MXFP4 = 39,
};

struct TypeInfo {
  Type type;
  std::string_view name;
  size_t block_columns;
  size_t block_bytes;
  std::optional<DType> dense{};

  constexpr size_t row_bytes(size_t columns) const { return columns / block_columns * block_bytes; }
  constexpr double bits() const {
    return 8.0 * static_cast<double>(block_bytes) / static_cast<double>(block_columns);
  }
};

inline constexpr auto kTypes = std::to_array<TypeInfo>({
    {Type::F32, "F32", 1, 4, DType::F32},
    {Type::F16, "F16", 1, 2, DType::F16},
    {Type::BF16, "BF16", 1, 2, DType::BF16},
    {Type::Q8_0, "Q8_0", 32, 34},
    {Type::Q4_0, "Q4_0", 32, 18},
    {Type::Q4_1, "Q4_1", 32, 20},
    {Type::Q5_0, "Q5_0", 32, 22},
    {Type::Q5_1, "Q5_1", 32, 24},
    {Type::Q2_K, "Q2_K", 256, 84},
    {Type::Q3_K, "Q3_K", 256, 110},
    {Type::Q4_K, "Q4_K", 256, 144},
    {Type::Q5_K, "Q5_K", 256, 176},
    {Type::Q6_K, "Q6_K", 256, 210},
    {Type::IQ4_NL, "IQ4_NL", 32, 18},
    {Type::IQ4_XS, "IQ4_XS", 256, 136},
    {Type::IQ3_S, "IQ3_S", 256, 110},
    {Type::IQ3_XXS, "IQ3_XXS", 256, 98},
    {Type::IQ2_S, "IQ2_S", 256, 82},
    {Type::IQ2_XS, "IQ2_XS", 256, 74},
    {Type::IQ2_XXS, "IQ2_XXS", 256, 66},
    {Type::IQ1_M, "IQ1_M", 256, 56},
    {Type::IQ1_S, "IQ1_S", 256, 50},
    {Type::TQ2_0, "TQ2_0", 256, 66},
    {Type::TQ1_0, "TQ1_0", 256, 54},
    {Type::MXFP4, "MXFP4", 32, 17},
});

constexpr const TypeInfo& info_of(Type type) { return *std::ranges::find(kTypes, type, &TypeInfo::type); }
/// Of a dense float type.
constexpr Type type_of(DType dtype) {
  return std::ranges::find(kTypes, std::optional(dtype), &TypeInfo::dense)->type;
}

}  // namespace bitfold::gguf
