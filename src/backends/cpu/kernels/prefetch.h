// For kernel sources only.
#pragma once

#include <cstddef>

#include "simd/isa.h"

namespace bitfold::BITFOLD_ISA {

template <int Locality = 3>
[[gnu::always_inline]] inline void prefetch(const void* line) {
  __builtin_prefetch(line, /*for writing*/ 0, Locality);
  asm volatile("");  // GCC takes a lambda that only prefetches for pure, and drops its calls
}

/// For a loop that streams weights from memory, once for each cache line that it reads. The lines go to the
/// L2 cache, which can wait for several times as many at once as the L1 cache.
[[gnu::always_inline]] inline void prefetch_stream(const void* line) {
  prefetch</*Locality=*/2>(static_cast<const std::byte*>(line) + kPrefetchDistance);
}

}  // namespace bitfold::BITFOLD_ISA
