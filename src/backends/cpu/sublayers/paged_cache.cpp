#include "backends/cpu/sublayers/paged_cache.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/attention_kernels.h"
#include "base/buffer.h"

namespace bitfold {
namespace {

/// Copies a page that is shared, and makes one of zeros where there is none.
void make_own(PagePool::Page& page, size_t bytes, PagePool& pool) {
  if (page.use_count() == 1) return;
  PagePool::Page own = pool.allocate(bytes);
  page ? std::memcpy(own.get(), page.get(), bytes) : std::memset(own.get(), 0, bytes);
  page = std::move(own);
}

}  // namespace

size_t PastShape::bytes(size_t tokens, size_t longest_run) const {
  const size_t in_sight = std::min(tokens, window) + longest_run;
  const size_t pages = std::min(ceil_div(tokens, kPagePositions), ceil_div(in_sight, kPagePositions) + 1);
  return pages * round_up(page_bytes, kCacheLine) + round_up(state_bytes, kCacheLine);
}

void PagedCache::reserve(const Run& run, std::span<const PastShape> shapes, PagePool& pool) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].page_bytes > 0) reserve_pages(run, shapes[i], pasts_[i], pool);
    if (shapes[i].state_bytes == 0) continue;
    make_own(pasts_[i].state, shapes[i].state_bytes, pool);
    shortest_ = run.position + run.length;
  }
}

void PagedCache::reserve_pages(const Run& run, const PastShape& shape, Past& past, PagePool& pool) {
  const size_t first_seen = run.position + 1 - std::min(shape.window, run.position + 1);
  for (; past.freed_pages < first_seen / kPagePositions; ++past.freed_pages) {
    past.pages[past.freed_pages].reset();
    shortest_ = std::max(shortest_, (past.freed_pages + 1) * kPagePositions + shape.window - 1);
  }
  past.pages.resize(ceil_div(run.position, kPagePositions));
  if (run.position % kPagePositions != 0) make_own(past.pages.back(), shape.page_bytes, pool);
  while (past.pages.size() * kPagePositions < run.position + run.length)
    past.pages.push_back(pool.allocate(shape.page_bytes));
}

void PagedCache::rewind(size_t length) {
  if (length == 0) *this = PagedCache(pasts_.size());
  for (Past& past : pasts_) past.pages.resize(std::min(past.pages.size(), ceil_div(length, kPagePositions)));
}

}  // namespace bitfold
