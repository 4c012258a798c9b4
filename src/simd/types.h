// The vector types, at the width that an instruction set's header chose before including this one.
// Arithmetic, shifts, comparisons and `?:` on them are the compiler's own.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace bitfold::BITFOLD_ISA {

using F32 [[gnu::vector_size(kVectorBytes)]] = float;
using I32 [[gnu::vector_size(kVectorBytes)]] = int32_t;
using U32 [[gnu::vector_size(kVectorBytes)]] = uint32_t;
using I16 [[gnu::vector_size(kVectorBytes)]] = int16_t;
using U16 [[gnu::vector_size(kVectorBytes)]] = uint16_t;
using U8 [[gnu::vector_size(kVectorBytes)]] = uint8_t;

/// Lanes of 32 bits.
constexpr size_t kLanes = kVectorBytes / 4;

/// The same bits, as another type.
template <class To, class From>
inline To as(From from) {
  return __builtin_bit_cast(To, from);
}

/// No load or store in the vector layer needs alignment.
template <class Vector>
inline Vector load_bits(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof vector);
  return vector;
}

template <class Vector>
inline void store_bits(void* target, Vector vector) {
  std::memcpy(target, &vector, sizeof vector);
}

}  // namespace bitfold::BITFOLD_ISA
