// What the kernels of attention share. For kernel sources only.
//
// Softmax is taken a page at a time, with a running peak and total for each query, so no row of scores is
// ever held whole. Each page meets all of a task's queries while it is in cache.
#pragma once

#include <bit>

#include "backends/cpu/kernels/attention_kernels.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

template <class T>
inline T* page_at(const HeadCache& cache, size_t position) {
  return reinterpret_cast<T*>(cache.pages[position / kPagePositions].get() + cache.offset);
}

template <class T>
inline BFloat16* scales_at(const HeadCache& cache, size_t position) {
  return reinterpret_cast<BFloat16*>(page_at<T>(cache, position) + cache.layout.elements());
}

/// Calls `body` with a null pointer to the type of a page's elements.
template <class Body>
inline void with_page_type(const PageLayout& layout, const Body& body) {
  if (layout.dtype == DType::I8) return body(static_cast<int8_t*>(nullptr));
  if (layout.dtype == DType::F16) return body(static_cast<Float16*>(nullptr));
  body(static_cast<float*>(nullptr));
}

/// Hadamard's transform, in the widest blocks that divide a head. A few channels of a key are far larger than
/// the rest, and would leave those few of a byte's levels. Spread over keys and queries alike, they do not.
inline void spread(float* head, size_t dim) {
  constexpr float kHalfRoot = 0.70710678F;
  const size_t block = dim & -dim;
  for_each_vector(dim, [&](size_t i, auto lanes) {
    F32 values = load(head + i, lanes);
    unroll<std::countr_zero(kLanes)>([&](auto stage) {
      constexpr int32_t kDistance = 1 << stage;
      if (kDistance >= block) return;
      values = (swap_lanes<kDistance>(values) + ((lane_indices() & kDistance) != 0 ? -values : values)) *
               kHalfRoot;
    });
    store(head + i, values, lanes);
  });
  for (size_t distance = kLanes; distance < block; distance *= 2) {
    for (size_t i = 0; i < dim; i += kLanes) {
      if ((i & distance) != 0) continue;
      const F32 first = load(head + i);
      const F32 second = load(head + i + distance);
      store(head + i, (first + second) * kHalfRoot);
      store(head + i + distance, (first - second) * kHalfRoot);
    }
  }
}

/// A task's queries and what they have seen so far. They are numbered token by token, and head by head within
/// a token.
class Queries {
 public:
  Queries(const AttentionTask& task, float* scratch)
      : task_(task),
        head_dim_(task.cache.layout.head_dim),
        padded_dim_(task.cache.layout.padded_dim()),
        heads_(task.outputs.columns / head_dim_),
        count_(task.queries.rows * heads_),
        scratch_(scratch),
        stride_(attention_scratch_per_query(task.cache.layout)) {
    const size_t source_stride = task.queries.columns / heads_;
    for (size_t query = 0; query < count_; ++query) {
      const float* source = &task.queries.row(query / heads_)[query % heads_ * source_stride];
      for_each_vector(head_dim_, [&](size_t i, auto lanes) {
        store(scaled(query) + i, load(source + i, lanes) * task.score_scale);
      });
      if (task.cache.layout.dtype == DType::I8) spread(scaled(query), head_dim_);
      std::memset(sums(query), 0, padded_dim_ * sizeof(float));
      const size_t position = task.first_position + query / heads_;
      const bool has_sink = task.sinks != nullptr;
      state(query) = {.totals = {has_sink ? 1.0F : 0.0F},
                      .peak = has_sink ? task.sinks[query % heads_] : std::numeric_limits<float>::lowest(),
                      .first_seen = position + 1 - std::min(task.window, position + 1),
                      .last_seen = std::max(position, task.horizon)};
    }
  }

  size_t count() const { return count_; }
  size_t stride() const { return stride_; }
  float* scaled(size_t query) const { return scratch_ + query * stride_; }
  float* sums(size_t query) const { return scaled(query) + padded_dim_; }

  size_t first_page() const { return state(0).first_seen / kPagePositions * kPagePositions; }
  /// How many of a page's slots come before the last that some of these queries see. 0 if they see none.
  size_t slots_seen(size_t page, size_t first, size_t count) const {
    const size_t end = state(first + count - 1).last_seen + 1;
    return page < end && page + kPagePositions > state(first).first_seen
               ? std::min(kPagePositions, end - page)
               : 0;
  }
  bool sees_from(size_t page) const { return page <= state(count_ - 1).last_seen; }

  /// Turns a query's dots with a page's stored keys into the weights of its stored values, and returns the
  /// factor that brings its earlier sums to the new peak.
  [[gnu::always_inline]] float weigh(float* dots, const BFloat16* scales, size_t page, size_t query) const {
    constexpr size_t kVectors = kPagePositions / kLanes;
    State& seen = state(query);
    F32 scores[kVectors];
    unroll<kVectors>([&](auto v) { scores[v] = load(dots + v * kLanes) * load(scales + v * kLanes); });
    if (seen.first_seen > page || seen.last_seen + 1 < page + kPagePositions) {
      const auto lowest = static_cast<int32_t>(seen.first_seen - page);
      const auto highest = static_cast<int32_t>(seen.last_seen - page);
      unroll<kVectors>([&](auto v) {
        const I32 slots = lane_indices() + static_cast<int32_t>(v * kLanes);
        scores[v] = ((slots >= lowest) & (slots <= highest)) ? scores[v] : splat(-kInfinity);
      });
    }
    F32 peaks = splat(seen.peak);
    unroll<kVectors>([&](auto v) { peaks = max(scores[v], peaks); });
    // The peak seldom moves, and as a branch it does not hold up the powers.
    float correction = 1;
    if (const float peak = max_of_lanes(peaks); __builtin_expect(peak > seen.peak, 0)) {
      correction = exp(splat(seen.peak - peak))[0];
      seen.peak = peak;
    }
    F32 totals = load(seen.totals) * correction;
    unroll<kVectors>([&](auto v) {
      const F32 weights = exp(scores[v] - seen.peak);
      store(dots + v * kLanes, weights * load(scales + kPagePositions + v * kLanes));
      totals += weights;
    });
    store(seen.totals, totals);
    return correction;
  }

  void finish() const {
    for (size_t query = 0; query < count_; ++query) {
      float* target = &task_.outputs.row(query / heads_)[query % heads_ * head_dim_];
      const float factor = 1 / sum_of_lanes(load(state(query).totals));
      for_each_vector(
          head_dim_, [&](size_t i, auto lanes) { store(target + i, load(sums(query) + i) * factor, lanes); });
    }
  }

 private:
  struct [[gnu::may_alias]] State {
    float totals[kLanes];
    float peak;
    size_t first_seen;
    size_t last_seen;
  };
  static_assert(sizeof(State) <= attention_scratch_per_query({}) * sizeof(float));

  State& state(size_t query) const { return *reinterpret_cast<State*>(sums(query) + padded_dim_); }

  const AttentionTask& task_;
  size_t head_dim_;
  size_t padded_dim_;
  size_t heads_;
  size_t count_;
  float* scratch_;
  size_t stride_;
};

}  // namespace bitfold::BITFOLD_ISA
