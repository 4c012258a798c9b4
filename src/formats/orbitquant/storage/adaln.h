// AdaLN modules: plain int4 with a scale for each group of weights, no rotation, and bfloat16 throughout.
#pragma once

#include <cstdint>
#include <span>

namespace bitfold::orbitquant {

constexpr int kAdaLnZeroCode = 8;

/// `codes` is padded to whole groups, one for each of `scales`. A scale is not finite if one of its weights
/// is not.
void encode_adaln_row(std::span<const float> row, std::span<uint8_t> codes, std::span<float> scales);

}  // namespace bitfold::orbitquant
