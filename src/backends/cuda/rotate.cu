// What comes between the projections and attention: the heads' norms, RoPE, and the cache.
#include "backends/cuda/pages.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 128;

/// A warp for each head of q, k and v of each token. A lane takes pairs of dimensions, half a head apart.
template <int kDim>
__global__ void __launch_bounds__(kThreads) rotate_kernel(const __grid_constant__ Attention task) {
  admit_next_kernel();
  const int all_heads = task.heads + 2 * task.kv_heads;
  const int token = min(grid_warp() / all_heads, task.tokens - 1);
  const int head = grid_warp() % all_heads;
  const bool is_query = head < task.heads;
  const bool is_value = head >= task.heads + task.kv_heads;
  const float* weights = is_query ? task.query_weights : is_value ? nullptr : task.key_weights;
  const Slot slot = task.slots[token];
  uint16_t* target = is_query ? task.queries + (size_t{1} * token * task.heads + head) * task.padded_dim
                              : step_of(task, slot.pages, (head - task.heads) % task.kv_heads,
                                        slot.position / kStepPositions);

  constexpr int kPairs = kDim / 2 / kWarpLanes;
  const int half = task.head_dim / 2;
  const auto read_pairs = [&](const float* row, float2 filler, float2(&pairs)[kPairs]) {
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int dim = lane_index() + i * kWarpLanes;
      pairs[i] = row != nullptr && dim < half ? float2{row[dim], row[half + dim]} : filler;
    }
  };
  float2 pair_weights[kPairs];
  float2 turns[kPairs];
  float2 pairs[kPairs];
  read_pairs(weights, {1, 1}, pair_weights);
  read_pairs(is_value || task.angles == nullptr ? nullptr : task.angles + token * task.head_dim, {1, 0},
             turns);
  await_earlier_kernels();
  if (grid_warp() >= task.tokens * all_heads) return;
  read_pairs(task.qkv + size_t{1} * grid_warp() * task.head_dim, {0, 0}, pairs);

  // Queries take the softmax's scale, in base 2.
  const auto width = static_cast<float>(task.head_dim);
  float factor = is_query ? 1.44269504F * task.score_scale : 1;
  if (weights != nullptr) {
    float squares = 0;
    for (const float2& pair : pairs) squares += pair.x * pair.x + pair.y * pair.y;
    factor *= rsqrtf(sum_of_lanes(squares) / width + task.epsilon);
  }
  const int position = slot.position % kStepPositions;
  const auto index_of = [&](int dim) {
    return is_query   ? dim
           : is_value ? value_index(position, dim, task.padded_dim)
                      : key_index(position, dim, task.padded_dim);
  };
  float peak = 0x1p-64F;
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const float first = pairs[i].x * factor * pair_weights[i].x;
    const float second = pairs[i].y * factor * pair_weights[i].y;
    pairs[i] = {first * turns[i].x - second * turns[i].y, second * turns[i].x + first * turns[i].y};
    peak = fmaxf(peak, fmaxf(fabsf(pairs[i].x), fabsf(pairs[i].y)));
  }
  // The scale brings the peak to between 2^14 and 2^15.
  const uint32_t exponent = (__float_as_uint(max_of_lanes(peak)) >> 23) - 14;
  const float inverse_scale = __uint_as_float((2 * 127 - exponent) << 23);
  uint16_t* scale = is_query ? task.query_scales + size_t{1} * token * task.heads + head
                             : target + scale_index(position, is_value, task.padded_dim);
  if (lane_index() == 0) *scale = static_cast<uint16_t>(exponent << 7);
#pragma unroll
  for (int i = 0; i < kPairs; ++i) {
    const int dim = lane_index() + i * kWarpLanes;
    if (dim >= half) break;
    const uint32_t halves = to_halves(pairs[i].x * inverse_scale, pairs[i].y * inverse_scale);
    target[index_of(dim)] = static_cast<uint16_t>(halves);
    target[index_of(half + dim)] = static_cast<uint16_t>(halves >> 16);
  }
}

}  // namespace

void rotate_and_cache(Gpu& gpu, const Attention& attention) {
  const size_t heads = attention.heads + 2 * attention.kv_heads;
  launch(gpu, attention.padded_dim == kWidestHead ? rotate_kernel<kWidestHead> : rotate_kernel<kWideHead>,
         for_warps(heads * attention.tokens, kThreads), attention);
}

}  // namespace bitfold::cuda
