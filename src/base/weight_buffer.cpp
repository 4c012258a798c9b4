// Most matrices are about the size of one huge page, so they share slabs; a slab dies with its last tenant.
#include "base/weight_buffer.h"

#include <algorithm>
#include <mutex>

#include "base/arithmetic.h"
#include "base/os/numa.h"

namespace bitfold {
namespace {

constexpr size_t kSlabPages = 32;

/// The system clears a page at its first use, which is half of the time that loading takes. Done here, each
/// thread clears a page of its own; left until a matrix is filled, they would all wait for the same one.
void touch_pages(std::byte* first, size_t count, ThreadPool& pool) {
  pool.for_each(count, [first](size_t page) { first[page * kHugePage] = {}; });
}

/// Every thread reads a part of every matrix, so all the nodes' memory controllers should serve each.
std::shared_ptr<std::byte> allocate_spread(size_t bytes, const ThreadPool& pool) {
  std::shared_ptr<std::byte> memory = allocate(bytes);
  if (kMapLargeBuffers) interleave({memory.get(), bytes}, pool.memory_nodes());
  return memory;
}

}  // namespace

std::shared_ptr<std::byte> allocate_weights(size_t bytes, ThreadPool& pool) {
  if (!kMapLargeBuffers || bytes >= kSlabPages * kHugePage / 2) return allocate_spread(bytes, pool);
  static std::mutex mutex;
  static std::weak_ptr<std::byte> open_slab;
  static size_t used = 0;
  static size_t touched_pages = 0;

  const std::scoped_lock lock(mutex);
  std::shared_ptr<std::byte> slab = open_slab.lock();
  if (!slab || used + bytes > kSlabPages * kHugePage) {
    open_slab = slab = allocate_spread(kSlabPages * kHugePage, pool);
    used = touched_pages = 0;
  }
  std::byte* start = slab.get() + used;
  used += round_up(bytes, kCacheLine);

  constexpr size_t kMostPagesAhead = 8;
  const size_t pages_at_once = std::min(pool.size(), kMostPagesAhead);
  const size_t pages = std::min(round_up(ceil_div(used, kHugePage), pages_at_once), kSlabPages);
  if (pages > touched_pages) touch_pages(slab.get() + touched_pages * kHugePage, pages - touched_pages, pool);
  touched_pages = std::max(pages, touched_pages);
  return {slab, start};
}

}  // namespace bitfold
