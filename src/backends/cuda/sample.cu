// Draws tokens without sorting them.
//
// Every filter keeps the logits above some cut. Top-k finds its cut by counting. Top-p draws first, and then
// checks that the likelier tokens do not fill the nucleus: if they do, the token drawn becomes the cut.
#include <algorithm>

#include "backends/cuda/sample_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr size_t kLaunchDraws = 32;
/// Tokens below e to the minus this, beside the best, are left out as they are on the CPU.
constexpr float kNegligibleLog = 27.6F;

struct SampleTask {
  ConstFloats logits;
  int32_t* tokens;
  Draw draws[kLaunchDraws];
};

/// Gives each thread a value from each warp's last lane. It is a barrier too.
__device__ inline float from_warps(float value) {
  __shared__ float by_warp[kWarpLanes];
  __syncthreads();
  if (lane_index() == kWarpLanes - 1) by_warp[warp_index()] = value;
  __syncthreads();
  return by_warp[lane_index()];
}

/// Counts and tokens are floats here too, which hold them exactly.
__device__ inline float sum_of_block(float own) { return sum_of_lanes(from_warps(sum_of_lanes(own))); }
__device__ inline float max_of_block(float own) { return max_of_lanes(from_warps(max_of_lanes(own))); }

/// SplitMix64's next value, from 0 up to 1.
__device__ inline float next_uniform(uint64_t& state) {
  uint64_t bits = state += 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return static_cast<float>(bits >> 40) * 0x1p-24F;
}

/// One of the block's threads, in proportion to their weights.
__device__ inline int choose_thread(float weight, float uniform) {
  float before = 0;
  float total = weight;
#pragma unroll
  for (int step = 1; step < kWarpLanes; step *= 2) {
    const float other = __shfl_xor_sync(kAllLanes, total, step);
    if ((lane_index() & step) != 0) before += other;
    total += other;
  }
  const float of_warp = from_warps(total);
  before += sum_of_lanes(lane_index() < warp_index() ? of_warp : 0);
  const bool may_be_it = before <= uniform * sum_of_lanes(of_warp) && weight > 0;
  return static_cast<int>(max_of_block(may_be_it ? static_cast<float>(thread_index()) : 0));
}

/// Of the logits above a cut.
struct Tally {
  float count = 0;
  float weight = 0;
  float least = INFINITY;
};

/// A thread's share of a row of logits: one four in each `kThreads`.
class Share {
 public:
  __device__ Share(const float* logits, int count, float temperature)
      : logits_(logits), count_(count), sharpness_(1.44269504F / temperature) {
    float faults = 0;
    for_each_logit([&](int token, float logit) {
      faults += 0 * logit;
      own_best_ = logit > own_largest_ ? token : own_best_;
      own_largest_ = fmaxf(own_largest_, logit);
    });
    is_finite_ = sum_of_block(faults) == 0;
    largest_ = max_of_block(own_largest_);
  }

  __device__ bool is_finite() const { return is_finite_; }
  __device__ float largest() const { return largest_; }
  __device__ int best() const {
    return -static_cast<int>(
        max_of_block(own_largest_ == largest_ ? static_cast<float>(-own_best_) : -INFINITY));
  }

  __device__ Tally tally(float cut) const {
    Tally tally;
    if (own_largest_ <= cut) return tally;
    for_each_logit([&](int /*token*/, float logit) {
      if (logit <= cut) return;
      tally = {tally.count + 1, tally.weight + weight_of(logit), fminf(tally.least, logit)};
    });
    return tally;
  }

  /// The threads' own largest logits bring the cut close, without a pass over the others.
  __device__ float raise_to_top(float cut, float top_k) const {
    constexpr int kHalvings = 16;
    float too_high = largest_;
    for (int i = 0; i < kHalvings; ++i) {
      const float middle = (cut + too_high) / 2;
      (sum_of_block(own_largest_ > middle ? 1 : 0) >= top_k ? cut : too_high) = middle;
    }
    for (float next = cut;;) {
      const Tally own = tally(next);
      const float count = sum_of_block(own.count);
      if (count >= top_k) cut = next;
      if (count <= top_k) return cut;
      next = -max_of_block(-own.least);
    }
  }

  /// First a thread, by its `own_weight` above the cut, and then one of its tokens.
  __device__ int draw(float cut, float own_weight, uint64_t& random) const {
    const int owner = choose_thread(own_weight, next_uniform(random));
    const auto token_at = [&](int place) { return 4 * (place / 4 * kThreads + owner) + place % 4; };
    const float logit = token_at(thread_index()) < count_ ? logits_[token_at(thread_index())] : -INFINITY;
    return token_at(choose_thread(logit > cut ? weight_of(logit) : 0, next_uniform(random)));
  }

 private:
  __device__ float weight_of(float logit) const { return exp2f((logit - largest_) * sharpness_); }

  template <class Visit>
  __device__ void for_each_logit(const Visit& visit) const {
    int first = 4 * thread_index();
#pragma unroll 4
    for (; first + 4 <= count_; first += 4 * kThreads) {
      const auto four = load<float4>(logits_ + first);
      visit(first, four.x);
      visit(first + 1, four.y);
      visit(first + 2, four.z);
      visit(first + 3, four.w);
    }
    for (; first < count_; ++first) visit(first, logits_[first]);
  }

  const float* logits_;
  int count_;
  float sharpness_;
  float own_largest_ = -INFINITY;
  int own_best_ = 0;
  float largest_;
  bool is_finite_;
};

__device__ inline int choose_token(const float* logits, int count, const Draw& draw) {
  const Share share(logits, count, draw.temperature);
  if (!share.is_finite()) return Draw::kFailed;
  float cut = share.largest() - kNegligibleLog * draw.temperature;
  const float min_p_cut = draw.min_p > 0 ? share.largest() + logf(draw.min_p) * draw.temperature : cut;
  if (fmaxf(cut, min_p_cut) >= share.largest()) return share.best();

  if (draw.top_k > 0) cut = share.raise_to_top(cut, static_cast<float>(draw.top_k));
  float own_weight = share.tally(cut).weight;
  const float nucleus = draw.top_p * sum_of_block(own_weight);
  if (min_p_cut > cut) own_weight = share.tally(cut = min_p_cut).weight;
  for (uint64_t random = draw.seed;;) {
    const int token = share.draw(cut, own_weight, random);
    cut = logits[token];
    if (draw.top_p >= 1 || cut == share.largest()) return token;
    own_weight = share.tally(cut).weight;
    if (sum_of_block(own_weight) < nucleus) return token;
  }
}

/// A block for each row.
__global__ void __launch_bounds__(kThreads) sample_kernel(const __grid_constant__ SampleTask task) {
  await_earlier_kernels();
  const int token = choose_token(task.logits.data + block_index() * task.logits.stride,
                                 static_cast<int>(task.logits.columns), task.draws[block_index()]);
  if (thread_index() == 0) task.tokens[block_index()] = token;
}

}  // namespace

void sample(Gpu& gpu, ConstFloats logits, std::span<const Draw> draws, int32_t* tokens) {
  for (size_t first = 0; first < draws.size(); first += kLaunchDraws) {
    const size_t count = std::min(kLaunchDraws, draws.size() - first);
    SampleTask task{logits.slice_rows(first, count), tokens + first};
    std::ranges::copy(draws.subspan(first, count), task.draws);
    launch(gpu, sample_kernel, {count, 1, kThreads}, task);
  }
}

}  // namespace bitfold::cuda
