// AVX-512, and its instructions for bfloat16.
#pragma once

#include "simd/avx512vbmi.h"

namespace bitfold::BITFOLD_ISA {

/// The lanes of `low` and then of `high`, each rounded to the nearest bfloat16. Subnormals become zero.
inline U16 to_bfloat16(F32 low, F32 high) {
  return as<U16>(_mm512_cvtne2ps_pbh(as<__m512>(high), as<__m512>(low)));
}

/// Adds, in each lane, the dot product of two pairs of bfloat16.
inline F32 add_bfloat16_dots(F32 sums, U32 a, U32 b) {
  return as<F32>(_mm512_dpbf16_ps(as<__m512>(sums), as<__m512bh>(a), as<__m512bh>(b)));
}

}  // namespace bitfold::BITFOLD_ISA
