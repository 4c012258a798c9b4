// Distances order as their bits do. With the slot's number in the low bits, one integer minimum finds both
// the least distance and whose it is, and the loop has no branch.
#include "formats/vptq/search_kernels.h"

#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

using vptq::kPanelSlots;
using vptq::PanelRun;
using vptq::Panels;

constexpr size_t kPanelVectors = kPanelSlots / kLanes;
constexpr int32_t kNoKey = std::numeric_limits<int32_t>::max();

template <size_t Vectors>
void take_least(I32 (&candidates)[Vectors], std::span<int32_t> keys) {
  for (int32_t& key : keys) {
    I32 least = candidates[0];
    unroll<Vectors - 1>([&](auto v) { least = min(least, candidates[v + 1]); });
    key = reduce(least, [](I32 a, I32 b) { return min(a, b); });
    unroll<Vectors>([&](auto v) { candidates[v] = candidates[v] == key ? kNoKey + I32{} : candidates[v]; });
  }
}

/// Keeps the best `Kept` keys of each place. `vector_len` is a Constant where that is worth a copy.
template <size_t Kept, class Length>
[[gnu::flatten]] void scan_runs(const Panels& panels, Length vector_len, std::span<const PanelRun> runs,
                                const float* query, std::span<int32_t> keys) {
  float query_norm = 0;
  for (size_t i = 0; i < vector_len; ++i) query_norm += query[i] * query[i];
  const auto distance_mask = static_cast<int32_t>(~panels.slot_mask);
  const size_t panel_values = (vector_len + 1) * kPanelSlots;
  I32 best[Kept * kPanelVectors];
  for (I32& key : best) key = kNoKey + I32{};

  for (const PanelRun& run : runs) {
    const float* panel = panels.values + run.first * panel_values;
    I32 slots = lane_indices() + static_cast<int32_t>(run.first * kPanelSlots);
    for (size_t left = run.count; left > 0; --left, panel += panel_values) {
      unroll<kPanelVectors>([&](auto v) {
        F32 distance = load(panel + v * kLanes) + query_norm;
        for (size_t i = 0; i < vector_len; ++i) {
          distance = mul_add(splat(query[i]), load(panel + (i + 1) * kPanelSlots + v * kLanes), distance);
        }
        const I32 key = (as<I32>(distance) & distance_mask) | slots;
        if constexpr (Kept == 2) best[kPanelVectors + v] = min(best[kPanelVectors + v], max(best[v], key));
        best[v] = min(best[v], key);
        slots += static_cast<int32_t>(kLanes);
      });
    }
  }
  take_least(best, keys);
}

void scan(const Panels& panels, std::span<const PanelRun> runs, const float* query, std::span<int32_t> keys) {
  const auto scan_with = [&](auto vector_len) {
    if (keys.size() == 1) return scan_runs<1>(panels, vector_len, runs, query, keys.first(1));
    return scan_runs<2>(panels, vector_len, runs, query, keys);
  };
  switch (panels.vector_len) {
    case 2:
      return scan_with(Constant<2>{});
    case 4:
      return scan_with(Constant<4>{});
    case 6:
      return scan_with(Constant<6>{});
    case 8:
      return scan_with(Constant<8>{});
    default:
      return scan_with(panels.vector_len);
  }
}

}  // namespace

const VptqSearchKernels vptq_search_kernels = {scan};

}  // namespace bitfold::BITFOLD_ISA
