#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include <sys/mman.h>

#include "base/arithmetic.h"
#include "base/buffer.h"

namespace bitfold {
namespace {

std::byte* aligned(std::byte* memory, size_t alignment) {
  const auto address = reinterpret_cast<uintptr_t>(memory);
  return memory + (round_up(address, alignment) - address);
}

std::shared_ptr<std::byte> map_huge_pages(size_t bytes) {
  const size_t mapped = bytes + kHugePage;
  void* base = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base == MAP_FAILED) throw std::bad_alloc();
  std::byte* start = aligned(static_cast<std::byte*>(base), kHugePage);
  madvise(start, bytes, MADV_HUGEPAGE);
  return {start, [base, mapped](std::byte*) { munmap(base, mapped); }};
}

}  // namespace

std::shared_ptr<std::byte> allocate(size_t bytes) {
  if (kMapLargeBuffers && bytes >= kHugePage) return map_huge_pages(bytes);
  if (!kMapLargeBuffers) {  // a sanitizer must see where it ends
    auto* memory = static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kCacheLine}));
    std::memset(memory, 0, bytes);
    return {memory, [](std::byte* owned) { ::operator delete(owned, std::align_val_t{kCacheLine}); }};
  }
  // Aligned by hand: glibc's aligned allocations cannot reuse one another's holes, so its heap would grow.
  auto* block = static_cast<std::byte*>(::operator new(bytes + kCacheLine));
  std::memset(block, 0, bytes + kCacheLine);
  return {aligned(block, kCacheLine), [block](std::byte*) { ::operator delete(block); }};
}

}  // namespace bitfold
