// Products walk the weights a panel of rows at a time. One row belongs to one vector lane, so a panel times a
// broadcast activation updates many outputs at once and no sum ever crosses lanes.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/arithmetic.h"

namespace bitfold {

/// Two AVX2 vectors of outputs, and one cache line of them.
constexpr size_t kPanelRows = 16;

/// Up to this many tokens, a product is bound by memory and reads the weights as they are. Beyond it, it pays
/// to unpack each panel once.
constexpr size_t kStreamingTokens = 8;

/// How many rows one task should take, given the size of a panel as the kernel will read it.
constexpr size_t rows_per_task(size_t rows, size_t panel_bytes, size_t tokens, size_t threads) {
  // An unpacked task stays within half of a 512 kB L2 cache. A streamed one need only outweigh its hand-over.
  const size_t budget = tokens > kStreamingTokens ? 256 * 1024 : 64 * 1024;
  constexpr size_t kTasksPerThread = 8;
  const size_t fair_share = ceil_div(rows, kPanelRows) / (threads * kTasksPerThread);
  return kPanelRows * std::max<size_t>(1, std::min(budget / panel_bytes, fair_share));
}

}  // namespace bitfold
