#include "formats/orbitquant/storage/adaln.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace bitfold::orbitquant {
namespace {

float encode_group(std::span<const float> weights, uint8_t* codes) {
  // Compared as integers, magnitudes keep their order, and infinity and NaN come out on top.
  auto peak = std::bit_cast<int32_t>(1e-12F);
  for (const float weight : weights) peak = std::max(peak, std::bit_cast<int32_t>(std::abs(weight)));
  const float scale = std::bit_cast<float>(peak) / 7;

  // Floats near 1.5 * 2^23 are whole numbers, so the addition rounds and the low bits are the code.
  constexpr float kShift = 0x1.8p23F + kAdaLnZeroCode;
#pragma omp simd
  for (size_t i = 0; i < weights.size(); ++i) {
    codes[i] = static_cast<uint8_t>(std::bit_cast<uint32_t>(weights[i] / scale + kShift));
  }
  return scale;
}

}  // namespace

void encode_adaln_row(std::span<const float> row, std::span<uint8_t> codes, std::span<float> scales) {
  const size_t group_size = codes.size() / scales.size();
  for (size_t group = 0, first = 0; group < scales.size(); ++group, first += group_size) {
    scales[group] = encode_group(row.subspan(first, std::min(group_size, row.size() - first)), &codes[first]);
  }
  std::ranges::fill(codes.subspan(row.size()), kAdaLnZeroCode);
}

}  // namespace bitfold::orbitquant
