// Where a page keeps each key and value: in steps of 32 positions, in the order of attention's fragments.
#pragma once

#include "backends/cuda/attention_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda {

constexpr int kStepPositions = 32;

/// A step's keys, which its values follow, and then the scales of each.
__device__ inline uint16_t* step_of(const Attention& task, uint16_t* const* pages, int kv_head, int step) {
  constexpr int kPageSteps = kPagePositions / kStepPositions;
  return pages[step / kPageSteps] + task.layer_offset +
         (kv_head * kPageSteps + step % kPageSteps) * kStepPositions * position_halves(task.padded_dim);
}

/// Scores come as four blocks of eight columns. Block b's columns 2t and 2t + 1 are positions 8t + 2b and the
/// next, so that a lane ends up with eight neighbours, and one load gives it their values.
__device__ inline int key_index(int position, int dim, int padded_dim) {
  const int block = position % 8 / 2;
  const int lane = (position / 8 * 2 + position % 2) * 4 + dim % 32 / 8;
  return ((block * (padded_dim / 32) + dim / 32) * kWarpLanes + lane) * 8 + dim % 8;
}

__device__ inline int value_index(int position, int dim, int padded_dim) {
  return (padded_dim + dim) * kStepPositions + position;
}

__device__ inline int scale_index(int position, bool of_value, int padded_dim) {
  return (2 * padded_dim + (of_value ? 1 : 0)) * kStepPositions + position;
}

}  // namespace bitfold::cuda
