// For kernel sources only.
#pragma once

#include <cstddef>

namespace bitfold::BITFOLD_ISA {

/// For a loop that streams weights from memory, once for each cache line that it reads. The lines go to the
/// L2 cache, which can wait for several times as many at once as the L1 cache.
[[gnu::always_inline]] inline void prefetch_stream(const void* line) {
  constexpr size_t kDistanceBytes = 4096;
  __builtin_prefetch(static_cast<const std::byte*>(line) + kDistanceBytes, /*for writing*/ 0, /*locality*/ 2);
}

}  // namespace bitfold::BITFOLD_ISA
