#include "backends/cpu/page_pool.h"

#include <atomic>
#include <map>
#include <mutex>
#include <vector>

#include "base/arithmetic.h"
#include "base/buffer.h"

namespace bitfold {

/// It dies with its last page.
struct PagePool::Slab {
  explicit Slab(size_t page_bytes) {
    const size_t count = kMapLargeBuffers ? ceil_div(4 * kHugePage, page_bytes) : 1;
    memory = bitfold::allocate(count * page_bytes);
    vacant.reserve(count);
    for (size_t page = count; page-- > 0;) vacant.push_back(memory.get() + page * page_bytes);
  }

  std::shared_ptr<std::byte> memory;
  std::vector<std::byte*> vacant;
};

struct PagePool::Ledger {
  std::mutex mutex;
  /// Those with a vacancy, by the size of their pages.
  std::map<size_t, std::vector<std::weak_ptr<Slab>>> open_slabs;
  std::atomic<size_t> bytes_in_use = 0;
};

PagePool::PagePool() : ledger_(std::make_shared<Ledger>()) {}

PagePool::Page PagePool::allocate(size_t bytes) {
  bytes = round_up(bytes, kCacheLine);
  std::unique_lock lock(ledger_->mutex);
  std::vector<std::weak_ptr<Slab>>& open = ledger_->open_slabs[bytes];
  std::shared_ptr<Slab> slab;
  while (!open.empty() && !(slab = open.back().lock())) open.pop_back();
  if (!slab) open.push_back(slab = std::make_shared<Slab>(bytes));
  std::byte* page = slab->vacant.back();
  slab->vacant.pop_back();
  if (slab->vacant.empty()) open.pop_back();
  ledger_->bytes_in_use += bytes;
  lock.unlock();

  return {page, [ledger = ledger_, slab, bytes](std::byte* vacated) {
            const std::scoped_lock held(ledger->mutex);
            if (slab->vacant.empty()) ledger->open_slabs[bytes].push_back(slab);
            slab->vacant.push_back(vacated);
            ledger->bytes_in_use -= bytes;
          }};
}

size_t PagePool::bytes_in_use() const { return ledger_->bytes_in_use; }

}  // namespace bitfold
