#pragma once

#include <vector>

#include "backends/cpu/page_pool.h"
#include "backends/stack.h"

namespace bitfold {

/// What a sublayer keeps of a sequence: pages of keys and values, or a state of fixed size, or nothing.
struct PastShape {
  bool is_empty() const { return page_bytes == 0 && state_bytes == 0; }
  bool forgets() const { return state_bytes > 0 || (page_bytes > 0 && window != AttentionSpec::kNoWindow); }
  /// As `Stack::cache_bytes`.
  size_t bytes(size_t tokens, size_t longest_run) const;

  size_t page_bytes = 0;
  size_t window = AttentionSpec::kNoWindow;
  size_t state_bytes = 0;
};

/// One sequence's past in each sublayer of a stack.
class PagedCache final : public Cache {
 public:
  explicit PagedCache(size_t sublayers) : pasts_(sublayers) {}

  /// Gives `run` memory of its own to write to, and frees the pages that the windows have passed.
  void reserve(const Run& run, std::span<const PastShape> shapes, PagePool& pool);
  /// Those that have been freed are null.
  const PagePool::Page* pages(size_t sublayer) const { return pasts_[sublayer].pages.data(); }
  /// It is zeros at the start of a text.
  float* state(size_t sublayer) { return reinterpret_cast<float*>(pasts_[sublayer].state.get()); }

  std::unique_ptr<Cache> fork() const override { return std::make_unique<PagedCache>(*this); }
  size_t shortest() const override { return shortest_; }
  void rewind(size_t length) override;

 private:
  struct Past {
    std::vector<PagePool::Page> pages;
    size_t freed_pages = 0;
    PagePool::Page state;
  };

  void reserve_pages(const Run& run, const PastShape& shape, Past& past, PagePool& pool);

  std::vector<Past> pasts_;
  size_t shortest_ = 0;
};

}  // namespace bitfold
