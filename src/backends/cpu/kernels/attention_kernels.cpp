// Softmax is taken a page at a time, with a running maximum and total for each query, so no row of scores is
// ever held whole. Each page meets all of a task's queries while it is in cache.
#include "backends/cpu/kernels/attention_kernels.h"

#include <algorithm>
#include <bit>

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/prefetch.h"

namespace bitfold::BITFOLD_ISA {
namespace {

// A tile spans no more than the 32 elements that a value is padded to.
constexpr size_t kWidestTile = std::min<size_t>(4, 32 / kLanes);
constexpr size_t kTileQueries = tile_rows(kWidestTile * 6 <= kAccumulators ? kWidestTile : 2);

constexpr size_t kScalesPerLine = kCacheLine / sizeof(BFloat16);

/// Fewer queries take a wider tile, to keep enough sums in flight.
constexpr size_t tile_vectors(size_t queries) {
  return queries * kWidestTile <= kAccumulators ? kWidestTile : 2;
}

template <class T>
T* page_at(const HeadCache& cache, size_t position) {
  return reinterpret_cast<T*>(cache.pages[position / kPagePositions].get() + cache.offset);
}

template <class T>
BFloat16* scales_at(const HeadCache& cache, size_t position) {
  return reinterpret_cast<BFloat16*>(page_at<T>(cache, position) + cache.layout.elements());
}

/// Brings the largest value to just under 127 for bytes, and for halves, by a power of two, to between 2^14
/// and 2^15. A NaN or an infinity is kept, in the scale or the half, to be noticed in the output.
template <class T>
float scale_for(const float* values, size_t count) {
  if constexpr (std::is_same_v<T, float>) return 1;
  // Compared as integers, magnitudes keep their order, and a NaN comes out on top.
  I32 peaks = as<I32>(splat(0x1p-100F));
  for_each_vector(count,
                  [&](size_t i, auto lanes) { peaks = max(as<I32>(abs(load(values + i, lanes))), peaks); });
  const auto peak = static_cast<uint32_t>(max_of_lanes(peaks));
  if constexpr (std::is_same_v<T, Float16>) return as<float>((peak & 0x7F800000) - (14 << 23));
  return as<float>((as<uint32_t>(as<float>(peak) / 127) + 0xFFFF) & 0xFFFF0000);
}

/// Hadamard's transform, in the widest blocks that divide a head. A few channels of a key are far larger than
/// the rest, and would leave those few of a byte's levels. Spread over keys and queries alike, they do not.
void spread(float* head, size_t dim) {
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

template <class T>
auto narrowable(F32 values) {
  if constexpr (std::is_same_v<T, int8_t>) {
    return round_to_int(values);
  } else {
    return values;
  }
}

template <class T>
void append_as(const HeadCache& cache, size_t position, float* key, const float* value) {
  if constexpr (std::is_same_v<T, int8_t>) spread(key, cache.layout.head_dim);
  const size_t slot = position % kPagePositions;
  const auto keep_scale = [&](const float* values, size_t index) {
    const float scale = scale_for<T>(values, cache.layout.head_dim);
    scales_at<T>(cache, position)[index] = {static_cast<uint16_t>(as<uint32_t>(scale) >> 16)};
    return scale;
  };
  const float key_factor = 1 / keep_scale(key, slot);
  const float value_factor = 1 / keep_scale(value, kPagePositions + slot);
  T* keys = page_at<T>(cache, position) + slot;
  T* values = page_at<T>(cache, position) + cache.layout.key_elements() + slot * cache.layout.padded_dim();
  for_each_vector(cache.layout.head_dim, [&](size_t i, auto lanes) {
    T narrowed[kLanes];
    store(narrowed, narrowable<T>(load(key + i, lanes) * key_factor));
    for (size_t lane = 0; lane < lanes; ++lane) keys[(i + lane) * kPagePositions] = narrowed[lane];
    store(values + i, narrowable<T>(load(value + i, lanes) * value_factor), lanes);
  });
}

/// Queries are numbered token by token, and head by head within a token.
template <class T>
class Attention {
 public:
  Attention(const AttentionTask& task, float* scratch)
      : task_(task),
        head_dim_(task.cache.layout.head_dim),
        padded_dim_(task.cache.layout.padded_dim()),
        heads_(task.outputs.columns / head_dim_),
        count_(task.queries.rows * heads_),
        queries_(scratch),
        sums_(queries_ + count_ * padded_dim_),
        peaks_(sums_ + count_ * padded_dim_),
        totals_(peaks_ + count_) {}

  void run() {
    start();
    for (size_t page = first_seen(0) / kPagePositions * kPagePositions; page <= last_seen(count_ - 1);
         page += kPagePositions) {
      for_each_tile<kTileQueries>(count_, [&](size_t first, auto queries) {
        const bool in_sight =
            page <= last_seen(first + queries - 1) && page + kPagePositions > first_seen(first);
        if (in_sight) absorb_page<queries>(page, first);
      });
    }
    finish();
  }

 private:
  size_t position(size_t query) const { return task_.first_position + query / heads_; }
  size_t last_seen(size_t query) const { return std::max(position(query), task_.horizon); }
  size_t first_seen(size_t query) const {
    return position(query) + 1 - std::min(task_.window, position(query) + 1);
  }

  void start() {
    const float scale = task_.score_scale;
    const size_t stride = task_.queries.columns / heads_;
    for (size_t query = 0; query < count_; ++query) {
      const float* source = &task_.queries.row(query / heads_)[query % heads_ * stride];
      for_each_vector(head_dim_, [&](size_t i, auto lanes) {
        store(queries_ + query * padded_dim_ + i, load(source + i, lanes) * scale);
      });
      if constexpr (std::is_same_v<T, int8_t>) spread(queries_ + query * padded_dim_, head_dim_);
      peaks_[query] =
          task_.sinks != nullptr ? task_.sinks[query % heads_] : std::numeric_limits<float>::lowest();
      totals_[query] = task_.sinks != nullptr ? 1 : 0;
    }
    std::memset(sums_, 0, count_ * padded_dim_ * sizeof(float));
  }

  template <size_t Queries>
  [[gnu::flatten]] void absorb_page(size_t page, size_t first) {
    constexpr size_t kVectors = tile_vectors(Queries);
    constexpr size_t kWidth = kVectors * kLanes;
    const T* keys = page_at<T>(task_.cache, page);
    const T* values = keys + task_.cache.layout.key_elements();
    const bool is_last = page + kPagePositions > last_seen(count_ - 1);
    const T* next_keys = is_last ? keys : page_at<T>(task_.cache, page + kPagePositions);
    const BFloat16* scales = scales_at<T>(task_.cache, page);
    unroll<2 * kPagePositions / kScalesPerLine>([&](auto line) { prefetch(scales + line * kScalesPerLine); });
    const size_t used = std::min(kPagePositions, last_seen(first + Queries - 1) + 1 - page);

    float weights[Queries][kPagePositions];
    for (size_t slot = 0; slot < used; slot += kWidth) {
      F32 scores[Queries][kVectors]{};
      accumulate_tile(scores, queries_ + first * padded_dim_, padded_dim_, keys + slot, kPagePositions,
                      head_dim_, values + slot * head_dim_);
      unroll<kVectors>([&](auto v) {
        const F32 key_scales = load(scales + slot + v * kLanes);
        unroll<Queries>([&](auto q) { store(&weights[q][slot + v * kLanes], scores[q][v] * key_scales); });
      });
    }

    float corrections[Queries];
    for (size_t q = 0; q < Queries; ++q) {
      corrections[q] = weigh(weights[q], scales + kPagePositions, used, page, first + q);
    }

    for (size_t dim = 0; dim < head_dim_; dim += kWidth) {
      const auto sum_at = [&](size_t q, size_t v) {
        return sums_ + (first + q) * padded_dim_ + dim + v * kLanes;
      };
      F32 sums[Queries][kVectors];
      unroll<Queries>([&](auto q) {
        unroll<kVectors>([&](auto v) { sums[q][v] = load(sum_at(q, v)) * corrections[q]; });
      });
      accumulate_tile(sums, weights[0], kPagePositions, values + dim, padded_dim_, used,
                      next_keys + dim * kPagePositions);
      unroll<Queries>([&](auto q) { unroll<kVectors>([&](auto v) { store(sum_at(q, v), sums[q][v]); }); });
    }
  }

  /// Turns one query's scores into the weights of the stored values, and returns the factor that brings its
  /// earlier sums to the new peak.
  float weigh(float* scores, const BFloat16* value_scales, size_t used, size_t page, size_t query) {
    const auto lowest = static_cast<int32_t>(first_seen(query) - page);
    const auto highest = static_cast<int32_t>(last_seen(query) - page);
    F32 peaks = splat(peaks_[query]);
    for (size_t slot = 0; slot < used; slot += kLanes) {
      const I32 slots = lane_indices() + static_cast<int32_t>(slot);
      const F32 visible = ((slots >= lowest) & (slots <= highest)) ? load(scores + slot) : splat(-kInfinity);
      store(scores + slot, visible);
      peaks = max(visible, peaks);
    }
    const float peak = max_of_lanes(peaks);
    F32 totals{};
    for (size_t slot = 0; slot < used; slot += kLanes) {
      const F32 weights = exp(load(scores + slot) - peak);
      store(scores + slot, weights * load(value_scales + slot));
      totals += weights;
    }
    const float correction = exp(splat(peaks_[query] - peak))[0];
    peaks_[query] = peak;
    totals_[query] = totals_[query] * correction + sum_of_lanes(totals);
    return correction;
  }

  void finish() {
    for (size_t query = 0; query < count_; ++query) {
      float* target = &task_.outputs.row(query / heads_)[query % heads_ * head_dim_];
      const float factor = 1 / totals_[query];
      for_each_vector(head_dim_, [&](size_t i, auto lanes) {
        store(target + i, load(sums_ + query * padded_dim_ + i) * factor, lanes);
      });
    }
  }

  const AttentionTask& task_;
  size_t head_dim_;
  size_t padded_dim_;
  size_t heads_;
  size_t count_;
  float* queries_;
  float* sums_;
  float* peaks_;
  float* totals_;
};

void append(const HeadCache& cache, size_t position, float* key, const float* value) {
  if (cache.layout.dtype == DType::I8) return append_as<int8_t>(cache, position, key, value);
  if (cache.layout.dtype == DType::F16) return append_as<Float16>(cache, position, key, value);
  append_as<float>(cache, position, key, value);
}

void attend(const AttentionTask& task, float* scratch) {
  if (task.cache.layout.dtype == DType::I8) return Attention<int8_t>(task, scratch).run();
  if (task.cache.layout.dtype == DType::F16) return Attention<Float16>(task, scratch).run();
  Attention<float>(task, scratch).run();
}

}  // namespace

const AttentionKernels attention_kernels = {append, attend};

}  // namespace bitfold::BITFOLD_ISA
