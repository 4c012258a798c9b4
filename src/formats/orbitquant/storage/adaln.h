// AdaLN modules: plain int4 with a scale for each group of weights, no rotation, and bfloat16 throughout.
#pragma once

#include "formats/orbitquant/storage/stored_module.h"
#include "formats/reader.h"

namespace bitfold::orbitquant {

/// `codes` is padded to whole groups, one for each of `scales`. A scale is not finite if one of its weights
/// is not.
void encode_adaln_row(std::span<const float> row, std::span<uint8_t> codes, std::span<float> scales);

void decode_adaln(const StoredModule& module, const Config& config, size_t first_row, Floats rows);

/// Rounds the input, the weights, the bias and the output to bfloat16. These modules see one token an image,
/// so the weights stay in the file and are decoded on each call.
LinearPtr adaln_linear(const StoredModule& module, const Config& config, std::vector<float> bias,
                       Runtime& runtime);

}  // namespace bitfold::orbitquant
