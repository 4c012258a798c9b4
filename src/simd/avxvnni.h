// AVX2, with the dots of AVX-VNNI in place of its own.
#pragma once

#define BITFOLD_OWN_DOTS
#include "simd/avx2.h"

namespace bitfold::avxvnni {

constexpr ByteProducts kByteProducts = ByteProducts::UnsignedWeights;

inline U32 add_pair_dots(U32 sums, I16 a, I16 b) {
  return as<U32>(_mm256_dpwssd_avx_epi32(as<__m256i>(sums), as<__m256i>(a), as<__m256i>(b)));
}

inline U32 add_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  return as<U32>(_mm256_dpbusd_avx_epi32(as<__m256i>(sums), as<__m256i>(weights), as<__m256i>(signed_bytes)));
}

}  // namespace bitfold::avxvnni
