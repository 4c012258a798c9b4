#include "backends/cpu/kernels/attention_kernels.h"

#include "backends/cpu/kernels/attention_queries.h"
#include "backends/cpu/kernels/float_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kTileQueries = 6;

/// Fewer queries take a wider tile, to keep enough sums in flight.
constexpr size_t tile_vectors(size_t queries) { return queries * 4 <= kAccumulators ? 4 : 2; }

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

/// The first `used` slots of a page, for `Count` queries from `first` on. `next` is the page to fetch
/// meanwhile.
template <size_t Count, class T>
[[gnu::flatten, gnu::noinline]] void absorb_page(const Queries& queries, size_t first, const HeadCache& cache,
                                                 size_t page, size_t used, const T* next) {
  constexpr size_t kVectors = tile_vectors(Count);
  const PageLayout layout = cache.layout;
  const T* keys = page_at<T>(cache, page);
  const T* values = keys + layout.key_elements();
  const BFloat16* scales = scales_at<T>(cache, page);
  for (size_t byte = 0; byte < 2 * kPagePositions * sizeof *scales; byte += kCacheLine)
    prefetch(reinterpret_cast<const std::byte*>(scales) + byte);

  alignas(kCacheLine) float weights[Count][kPagePositions];
  for (size_t slot = 0; slot < kPagePositions; slot += kVectors * kLanes) {
    F32 dots[Count][kVectors]{};
    if (slot < used)
      accumulate_tile(dots, queries.scaled(first), queries.stride(), keys + slot, kPagePositions,
                      layout.head_dim, values + slot * layout.head_dim);
    unroll<Count>([&](auto q) {
      unroll<kVectors>([&](auto v) { store(&weights[q][slot + v * kLanes], dots[q][v]); });
    });
  }

  float corrections[Count];
#pragma GCC unroll 1
  for (size_t q = 0; q < Count; ++q) corrections[q] = queries.weigh(weights[q], scales, page, first + q);

  const auto add_values = [&](size_t dim, auto vectors) {
    const auto sum_at = [&](size_t q, size_t v) { return queries.sums(first + q) + dim + v * kLanes; };
    F32 sums[Count][vectors];
    unroll<Count>(
        [&](auto q) { unroll<vectors>([&](auto v) { sums[q][v] = load(sum_at(q, v)) * corrections[q]; }); });
    accumulate_tile(sums, weights[0], kPagePositions, values + dim, layout.padded_dim(), used,
                    next + dim * kPagePositions);
    unroll<Count>([&](auto q) { unroll<vectors>([&](auto v) { store(sum_at(q, v), sums[q][v]); }); });
  };
  size_t dim = 0;
  for (; dim < layout.head_dim && dim + kVectors * kLanes <= layout.padded_dim(); dim += kVectors * kLanes)
    add_values(dim, Constant<kVectors>{});
  // Values are padded to 32 elements, which can be half of a tile.
  if constexpr (kVectors * kLanes > 32) {
    if (dim < layout.head_dim) add_values(dim, Constant<kVectors / 2>{});
  }
}

void append(const HeadCache& cache, size_t position, float* key, const float* value) {
  with_page_type(cache.layout, [&]<class T>(T* /*type*/) { append_as<T>(cache, position, key, value); });
}

void attend(const AttentionTask& task, float* scratch) {
  const Queries queries(task, scratch);
  with_page_type(task.cache.layout, [&]<class T>(T* /*type*/) {
    for (size_t page = queries.first_page(); queries.sees_from(page); page += kPagePositions) {
      const T* next =
          page_at<T>(task.cache, queries.sees_from(page + kPagePositions) ? page + kPagePositions : page);
      for_each_tile<kTileQueries>(queries.count(), [&](size_t first, auto count) {
        if (const size_t used = queries.slots_seen(page, first, count); used > 0)
          absorb_page<count>(queries, first, task.cache, page, used, next);
      });
    }
  });
  queries.finish();
}

}  // namespace

const AttentionKernels attention_kernels = {append, attend};

}  // namespace bitfold::BITFOLD_ISA
