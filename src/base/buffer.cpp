#include "base/buffer.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <new>

#include <sys/mman.h>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSlabBytes = 32 * kHugePage;

// AddressSanitizer sees overruns only in memory that came from the heap.
#ifdef __SANITIZE_ADDRESS__
constexpr bool kMapLargeBuffers = false;
#else
constexpr bool kMapLargeBuffers = true;
#endif

std::shared_ptr<std::byte> map_huge_pages(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  const auto address = reinterpret_cast<uintptr_t>(base);
  std::byte* start = static_cast<std::byte*>(base) + (round_up(address, kHugePage) - address);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [base, mapped](std::byte*) { munmap(base, mapped); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (kMapLargeBuffers && bytes >= kHugePage) return map_huge_pages(bytes);
  auto* memory = static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kCacheLine}));
  std::memset(memory, 0, bytes);
  return {memory, [](std::byte* owned) { ::operator delete(owned, std::align_val_t{kCacheLine}); }};
}

// Most matrices are about the size of one huge page, so they share slabs; a slab dies with its last tenant.
std::shared_ptr<std::byte> allocate_weights(size_t bytes) {
  if (!kMapLargeBuffers || bytes >= kSlabBytes / 2) return allocate(bytes);
  static std::mutex mutex;
  static std::weak_ptr<std::byte> open_slab;
  static size_t used = 0;

  const std::scoped_lock lock(mutex);
  std::shared_ptr<std::byte> slab = open_slab.lock();
  if (!slab || used + bytes > kSlabBytes) {
    open_slab = slab = map_huge_pages(kSlabBytes);
    used = 0;
  }
  std::byte* start = slab.get() + used;
  used += round_up(bytes, kCacheLine);
  return {slab, start};
}

}  // namespace bitfold
