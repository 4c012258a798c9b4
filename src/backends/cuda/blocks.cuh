// Blocks of groups, with their scales packed. A lane decodes eight neighbouring weights on the float units.
#pragma once

#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda {

constexpr int kLaneColumns = 8;

/// The weights of `row` from `column` on, which is a multiple of `kLaneColumns`.
__device__ inline void decode_eight(const Weights& weights, int row, int column,
                                    float (&values)[kLaneColumns]) {
  const device::Blocks& blocks = weights.blocks;
  const auto* bytes = reinterpret_cast<const uint8_t*>(weights.codes + row * weights.row_bytes);
  const auto* scales = reinterpret_cast<const uint16_t*>(bytes + blocks.scale_offset(weights.columns)) +
                       column / blocks.block_columns * blocks.fields();
  const auto widen = [&](uint32_t bits) {
    return blocks.has_bfloat16 ? __uint_as_float(bits << 16) : from_halves(bits).x;
  };
  float scale = widen(scales[0]);
  float min = blocks.has_mins ? widen(scales[1]) : 0;
  if (blocks.has_multipliers) {
    const auto* multipliers =
        reinterpret_cast<const int8_t*>(bytes + blocks.multiplier_offset(weights.columns)) +
        column / blocks.group_columns * blocks.fields();
    scale *= static_cast<float>(multipliers[0]);
    if (blocks.has_mins) min *= static_cast<float>(multipliers[1]);
  }

  uint64_t codes = 0;
  for (int i = 0; i < blocks.bits; ++i) codes |= uint64_t{bytes[column / 8 * blocks.bits + i]} << 8 * i;
  const uint64_t low_table = weights.table[0] | uint64_t{weights.table[1]} << 32;
  const uint64_t high_table = weights.table[2] | uint64_t{weights.table[3]} << 32;
#pragma unroll
  for (float& value : values) {
    const int code = static_cast<int>(codes) & ((1 << blocks.bits) - 1);
    codes >>= blocks.bits;
    const int level = blocks.has_table
                          ? static_cast<int8_t>((code < 8 ? low_table : high_table) >> code % 8 * 8)
                          : code + blocks.lowest;
    value = scale * static_cast<float>(level) - min;
  }
}

}  // namespace bitfold::cuda
