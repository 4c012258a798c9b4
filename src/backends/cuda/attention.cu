// Attention on tensor cores, with a running softmax, for prompts and for decoding alike.
//
// A warp takes 16 queries of one key head through 32 positions a step. Pages hold keys and values in the
// order of its fragments, so it reads them straight into registers and meets no other warp. When there are
// too few queries to fill the GPU, warps split the positions, and another kernel merges their results.
#include "backends/cuda/pages.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 128;
/// Below any score, but finite, so that subtracting it from itself gives no NaN.
constexpr float kNoScore = -1e30F;

/// A warp's registers hold sums for this many dimensions of the values. Wider heads are shared out by the
/// grid's second axis, and each share works out the scores anew.
template <int kDim>
constexpr int kSummedDims = kDim < kWideHead ? kDim : kWideHead;

template <int kDim>
__device__ inline int first_summed_dim() {
  return kDim > kWideHead ? block_row() * kWideHead : 0;
}

/// One of a lane's two queries.
struct Query {
  size_t index;  ///< by token and head
  int position;
  float scale;
  /// Of a score plus the logarithm of its value's scale, so that no weight of a stored value is above 1.
  float largest = kNoScore;
  float total = 0;  ///< of this lane's weights, without the values' scales
};

/// A lane's part of its two queries. Registers hold it, unless the head is too wide for them.
template <int kDim>
struct QueryFragments {
  static constexpr bool kIsHeld = kDim <= kWideHead;

  const uint16_t* rows[2];
  uint4 held[2][kIsHeld ? kDim / 32 : 1];

  __device__ void fetch(int half, const uint16_t* query) {
    rows[half] = query + lane_index() % 4 * 8;
#pragma unroll
    for (int part = 0; kIsHeld && part < kDim / 32; ++part)
      held[half][part] = load<uint4>(rows[half] + 32 * part);
  }
  __device__ uint4 at(int half, int part) const {
    return kIsHeld ? held[half][part] : load<uint4>(rows[half] + 32 * part);
  }
};

/// Those of a lane's eight positions.
struct Scales {
  uint4 of_keys;
  uint4 of_values;
};

__device__ inline float scale_at(const uint4& scales, int index) {
  const uint32_t pair = word_of(scales, index / 2);
  return __uint_as_float(index % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
}

__device__ inline float exponent_of(float power_of_two) {
  return static_cast<float>(static_cast<int>(__float_as_uint(power_of_two) >> 23) - 127);
}

/// Turns a query's scores, which are `scores[...][2 * half]` and the next, into the weights of the stored
/// values. Returns the factor by which its earlier weights shrink.
__device__ inline float soften(Query& query, int half, int first_position, int window, const Scales& scales,
                               float (&scores)[4][4]) {
  float largest = query.largest;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float& score = scores[i / 2][2 * half + i % 2];
    const int age = query.position - first_position - i;
    score = age < 0 || age >= window ? -INFINITY : score * query.scale * scale_at(scales.of_keys, i);
    largest = fmaxf(largest, score + exponent_of(scale_at(scales.of_values, i)));
  }
  largest = max_of_lanes<4>(largest);
  const float shrink = exp2f(query.largest - largest);
  query.largest = largest;
  query.total *= shrink;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    float& score = scores[i / 2][2 * half + i % 2];
    const float weight = exp2f(score - largest);
    query.total += weight;
    score = weight * scale_at(scales.of_values, i);
  }
  return shrink;
}

template <int kDim>
__device__ inline void add_step(const uint16_t* step, int first_position, int window,
                                const QueryFragments<kDim>& fragments, Query (&queries)[2],
                                float (&sums)[kSummedDims<kDim> / 8][4]) {
  const uint4* keys = reinterpret_cast<const uint4*>(step) + lane_index();
  const int first_own = lane_index() % 4 * 8;
  const Scales scales = {load<uint4>(step + scale_index(first_own, false, kDim)),
                         load<uint4>(step + scale_index(first_own, true, kDim))};
  float scores[4][4] = {};
#pragma unroll 4
  for (int part = 0; part < kDim / 32; ++part) {
    const uint4 upper = fragments.at(0, part);
    const uint4 lower = fragments.at(1, part);
#pragma unroll
    for (int block = 0; block < 4; ++block) {
      const uint4 key = keys[(block * (kDim / 32) + part) * kWarpLanes];
      mma(scores[block], {upper.x, upper.y}, {lower.x, lower.y}, {key.x, key.y});
      mma(scores[block], {upper.z, upper.w}, {lower.z, lower.w}, {key.z, key.w});
    }
  }

  float shrinks[2];
  uint32_t weights[2][4];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    shrinks[half] = soften(queries[half], half, first_position + first_own, window, scales, scores);
#pragma unroll
    for (int block = 0; block < 4; ++block)
      weights[half][block] = to_halves(scores[block][2 * half], scores[block][2 * half + 1]);
  }
#pragma unroll
  for (int i = 0; i < kSummedDims<kDim> / 8; ++i) {
    const uint4 values = keys[((kDim + first_summed_dim<kDim>()) / 8 + i) * kWarpLanes];
#pragma unroll
    for (int j = 0; j < 4; ++j) sums[i][j] *= shrinks[j / 2];
    mma(sums[i], {weights[0][0], weights[0][1]}, {weights[1][0], weights[1][1]}, {values.x, values.y});
    mma(sums[i], {weights[0][2], weights[0][3]}, {weights[1][2], weights[1][3]}, {values.z, values.w});
  }
}

template <int kDim>
__device__ inline void write_result(const Attention& task, const Query& query, float total, int half,
                                    int split, const float (&sums)[kSummedDims<kDim> / 8][4]) {
  const bool whole = task.splits == 1;
  float* result =
      whole ? task.attended + query.index * task.head_dim
            : task.partials + (query.index * task.splits + split) * (kDim + Attention::kPartialExtra);
  const float factor = whole ? 1 / total : 1;
#pragma unroll
  for (int i = 0; i < kSummedDims<kDim> / 8; ++i) {
    const int dim = first_summed_dim<kDim>() + 8 * i + lane_index() % 4 * 2;
    if (dim < task.head_dim)
      store(result + dim, float2{sums[i][2 * half] * factor, sums[i][2 * half + 1] * factor});
  }
  if (!whole && lane_index() % 4 == 0 && first_summed_dim<kDim>() == 0)
    store(result + kDim, float2{query.largest, total});
}

/// A warp for each split of each tile of each key head.
template <int kDim>
__global__ void __launch_bounds__(kThreads) attend_kernel(const __grid_constant__ Attention task) {
  admit_next_kernel();
  const int kv_head = block_index() % task.kv_heads;
  const int warp = block_index() / task.kv_heads * warp_count() + warp_index();
  if (warp >= task.tile_count * task.splits) return await_earlier_kernels();
  // A prompt's last tiles have the most to do, so they start first.
  const QueryTile tile = task.tiles[task.tile_count - 1 - warp / task.splits];
  const int split = warp % task.splits;
  const int group = task.heads / task.kv_heads;
  const Slot slot = task.slots[tile.first / group];
  const auto position_of = [&](int row) {
    return slot.position + (tile.first + row) / group - tile.first / group;
  };
  const int first_step = max(0, slot.position + 1 - task.window) / kStepPositions + split;
  const int last_step = position_of(tile.count - 1) / kStepPositions;
  const auto fetch = [&](int step) {
    if (step > last_step || task.splits == 1) return;
    const auto* bytes = reinterpret_cast<const std::byte*>(step_of(task, slot.pages, kv_head, step));
    constexpr int kStepBytes = 2 * kStepPositions * position_halves(kDim);
    for (int i = lane_index() * 64; i < kStepBytes; i += kWarpLanes * 64) prefetch(bytes + i);
  };
  fetch(first_step);
  const uint16_t* next = step_of(task, slot.pages, kv_head, min(first_step, last_step));
  await_earlier_kernels();

  Query queries[2];
  QueryFragments<kDim> fragments;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int row = min(lane_index() / 4 + 8 * half, tile.count - 1);
    const int number = tile.first + row;
    const size_t index = size_t{1} * (number / group) * task.heads + kv_head * group + number % group;
    queries[half] = {index, position_of(row), __uint_as_float(uint32_t{task.query_scales[index]} << 16)};
    fragments.fetch(half, task.queries + index * kDim);
  }

  float sums[kSummedDims<kDim> / 8][4] = {};
  for (int step = first_step; step <= last_step; step += task.splits) {
    const uint16_t* current = next;
    next = step_of(task, slot.pages, kv_head, min(step + task.splits, last_step));
    fetch(step + task.splits);
    add_step<kDim>(current, step * kStepPositions, task.window, fragments, queries, sums);
  }
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float total = sum_of_lanes<4>(queries[half].total);
    if (lane_index() / 4 + 8 * half < tile.count)
      write_result<kDim>(task, queries[half], total, half, split, sums);
  }
}

/// A warp for each four dimensions of each query, and a lane for each split.
__global__ void __launch_bounds__(kThreads) merge_kernel(const __grid_constant__ Attention task) {
  admit_next_kernel();
  await_earlier_kernels();
  const int quads = (task.head_dim + 3) / 4;
  const size_t query = grid_warp() / quads;
  const int first_dim = grid_warp() % quads * 4;
  if (query >= size_t{1} * task.tokens * task.heads) return;

  float2 terms = {kNoScore, 0};
  float4 sums = {};
  if (lane_index() < task.splits) {
    const float* partial =
        task.partials + (query * task.splits + lane_index()) * (task.padded_dim + Attention::kPartialExtra);
    terms = load<float2>(partial + task.padded_dim);
    sums = load<float4>(partial + first_dim);
  }
  const float weight = exp2f(terms.x - max_of_lanes(terms.x));
  const float total = sum_of_lanes(weight * terms.y);
  const float values[] = {sums.x, sums.y, sums.z, sums.w};
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float value = sum_of_lanes(weight * values[i]);
    if (lane_index() == i && first_dim + i < task.head_dim)
      task.attended[query * task.head_dim + first_dim + i] = value / total;
  }
}

}  // namespace

void attend(Gpu& gpu, const Attention& attention) {
  // The tiles of a block read the same keys, and so share them in the L1 cache. Splits do not.
  const size_t warps = size_t{1} * attention.tile_count * attention.splits;
  Launch shape = attention.splits == 1 ? for_warps(warps, kThreads) : Launch{warps, 1, kWarpLanes};
  shape.blocks *= attention.kv_heads;
  shape.block_rows = ceil_div(attention.padded_dim, kWideHead);
  launch(gpu,
         attention.padded_dim == kNarrowHead ? attend_kernel<kNarrowHead>
         : attention.padded_dim == kWideHead ? attend_kernel<kWideHead>
                                             : attend_kernel<kWidestHead>,
         shape, attention);
  if (attention.splits == 1) return;
  launch(gpu, merge_kernel,
         for_warps(ceil_div(attention.head_dim, 4) * attention.heads * attention.tokens, kThreads),
         attention);
}

}  // namespace bitfold::cuda
