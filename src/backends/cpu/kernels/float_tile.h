// The register tile under every float32 product. For kernel sources only.
#pragma once

#include "backends/cpu/kernels/prefetch.h"
#include "base/buffer.h"
#include "base/dtype.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

/// sums += A B, for `Rows` rows of A and `Vectors` vectors' worth of B's columns. Both are row-major.
/// Meanwhile it prefetches as much as it reads of B from `upcoming`, if there is one.
template <size_t Rows, size_t Vectors, class T, class... Upcoming>
[[gnu::always_inline]] inline void accumulate_tile(F32 (&sums)[Rows][Vectors], const float* a,
                                                   size_t a_stride, const T* b, size_t b_stride, size_t depth,
                                                   Upcoming... upcoming) {
#pragma GCC unroll 2
  for (size_t k = 0; k < depth; ++k) {
    for (size_t i = 0; i < Vectors * kLanes; i += kCacheLine / sizeof(T))
      (prefetch</*Locality=*/2>(upcoming + k * Vectors * kLanes + i), ...);
    F32 columns[Vectors];
    unroll<Vectors>([&](auto v) { columns[v] = load(b + k * b_stride + v * kLanes); });
    unroll<Rows>([&](auto row) {
      const F32 factor = splat(a[row * a_stride + k]);
      unroll<Vectors>([&](auto v) { sums[row][v] = mul_add(factor, columns[v], sums[row][v]); });
    });
  }
}

/// Calls `body` with `data` as a pointer to its dense float type.
template <class Body>
inline auto with_element_type(DType dtype, const std::byte* data, const Body& body) {
  if (dtype == DType::BF16) return body(reinterpret_cast<const BFloat16*>(data));
  if (dtype == DType::F16) return body(reinterpret_cast<const Float16*>(data));
  return body(reinterpret_cast<const float*>(data));
}

}  // namespace bitfold::BITFOLD_ISA
