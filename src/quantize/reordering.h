#pragma once

#include "quantize/block_grid.h"

namespace bitfold {

/// As `round_to_blocks`, for blocks that hold column i at `places[i]`. All of `rounding` is in the weights'
/// own order.
std::vector<std::string> round_reordered(const CodedMatrix& weights, std::span<const uint32_t> places,
                                         const BlockCoding& coding, const BlockRounding& rounding,
                                         Runtime& runtime, const BlockSink& sink);

}  // namespace bitfold
