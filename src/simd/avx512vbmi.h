// AVX-512, and its permutations of bytes.
#pragma once

#include <span>

#include "simd/avx512.h"

namespace bitfold::BITFOLD_ISA {

inline U8 look_up_bytes(std::span<const uint8_t, 64> table, U8 indices) {
  return as<U8>(
      _mm512_maskz_permutexvar_epi8(~uint64_t{0}, as<__m512i>(indices), load_bits<__m512i>(table.data())));
}

inline U8 look_up_bytes(std::span<const uint8_t, 128> table, U8 indices) {
  return as<U8>(_mm512_permutex2var_epi8(load_bits<__m512i>(table.data()), as<__m512i>(indices),
                                         load_bits<__m512i>(&table[64])));
}

}  // namespace bitfold::BITFOLD_ISA
