#include "formats/slidesparse/kernels.h"

#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kPairsPerVector = 2 * kLanes;
constexpr size_t kPrefetchPairs = 1024;

/// Widens a vector of pairs into the row's first half at `low`, and into its second half at `high`.
template <DType kType>
void widen_vector(const uint16_t* pairs, Float16* low, Float16* high) {
  __builtin_prefetch(pairs + kPrefetchPairs);
  const auto from_top_byte = [](U16 bits) {
    // The shift copies the sign into the exponent bit that E4M3 lacks, and the mask clears it again.
    return kType == DType::F8_E4M3 ? as<U16>(as<I16>(bits) >> 1) & 0xBF80 : bits & 0xFF00;
  };
  const auto stored = load_bits<U16>(pairs);
  store_bits(low, from_top_byte(stored << 8));
  store_bits(high, from_top_byte(stored));
}

template <DType kType>
[[gnu::flatten]] float dot_as(std::span<const uint16_t> pairs, const float* token) {
  F32 sums[2][2]{};
  for (size_t i = 0; i < pairs.size(); i += kPairsPerVector) {
    Float16 halves[2][kPairsPerVector];
    widen_vector<kType>(&pairs[i], halves[0], halves[1]);
    unroll<2>([&](auto half) {
      unroll<2>([&](auto v) {
        const F32 x = load(token + half * pairs.size() + i + v * kLanes);
        sums[half][v] = mul_add(load(halves[half] + v * kLanes), x, sums[half][v]);
      });
    });
  }
  return sum_of_lanes(sums[0][0] + sums[0][1] + (sums[1][0] + sums[1][1]));
}

template <DType kType>
[[gnu::flatten]] void widen_as(std::span<const uint16_t> pairs, Float16* row) {
  for (size_t i = 0; i < pairs.size(); i += kPairsPerVector) {
    widen_vector<kType>(&pairs[i], row + i, row + pairs.size() + i);
  }
}

float dot(DType dtype, std::span<const uint16_t> pairs, const float* token) {
  return dtype == DType::F8_E4M3 ? dot_as<DType::F8_E4M3>(pairs, token)
                                 : dot_as<DType::F8_E5M2>(pairs, token);
}

void widen_row(DType dtype, std::span<const uint16_t> pairs, Float16* row) {
  dtype == DType::F8_E4M3 ? widen_as<DType::F8_E4M3>(pairs, row) : widen_as<DType::F8_E5M2>(pairs, row);
}

}  // namespace

const Float8Kernels float8_kernels = {dot, widen_row};

}  // namespace bitfold::BITFOLD_ISA
