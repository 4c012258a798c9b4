#pragma once

#include <cstdint>
#include <span>

#include "simd/dispatch.h"

namespace bitfold {
namespace vptq {

constexpr size_t kPanelSlots = 16;

/// Centroids, side by side. A panel holds |c|² for each of its slots, and then -2c, element by element. An
/// empty slot's norm is infinite.
struct Panels {
  const float* values;
  size_t vector_len;
  /// Covers the number of any slot.
  uint32_t slot_mask;
};

struct PanelRun {
  uint32_t first;
  uint32_t count;
};

}  // namespace vptq

struct VptqSearchKernels {
  /// Fills `keys` from the nearest centroid on. A key is the bits of a squared distance, with the slot's
  /// number in place of the lowest. Only the best two in each of a panel's 16 places compete, so the first
  /// two keys are certain, and later ones nearly.
  void (*scan)(const vptq::Panels& panels, std::span<const vptq::PanelRun> runs, const float* query,
               std::span<int32_t> keys);
};

BITFOLD_DECLARE_KERNEL_TABLE(VptqSearchKernels, vptq_search_kernels)

}  // namespace bitfold
