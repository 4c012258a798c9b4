#pragma once

#include <vector>

#include "backends/cpu/kernels/attention_kernels.h"
#include "backends/stack.h"
#include "base/buffer.h"

namespace bitfold {

/// One sequence's keys and values, for each sublayer of a stack.
class PagedCache final : public Cache {
 public:
  explicit PagedCache(size_t sublayers) : pages_(sublayers) {}

  void reserve(size_t sublayer, size_t positions, size_t page_bytes) {
    std::vector<std::byte*>& pages = pages_[sublayer];
    const size_t wanted = ceil_div(positions, kPagePositions);
    if (wanted <= pages.size()) return;
    // In one piece, which for a prompt is large enough to get huge pages.
    std::byte* page = memory_.emplace_back((wanted - pages.size()) * page_bytes).data();
    for (; pages.size() < wanted; page += page_bytes) pages.push_back(page);
  }

  std::byte* const* pages(size_t sublayer) const { return pages_[sublayer].data(); }

 private:
  std::vector<std::vector<std::byte*>> pages_;
  std::vector<Buffer<std::byte>> memory_;
};

}  // namespace bitfold
