#include "base/buffer.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>

#include <sys/mman.h>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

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

}  // namespace bitfold
