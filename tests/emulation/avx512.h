// Stands in for <immintrin.h>, so that the AVX-512 kernels can be tested on a processor with only AVX2. SIMDe
// provides the intrinsics, except for four conversions that Debian 12's version lacks.
#pragma once

#include <cstdint>

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/shuffle.h>

namespace bitfold::avx512::emulated {

/// Each conversion is the AVX2 form of the instruction, on both halves.
template <class Whole, class Half>
Whole join(Half low, Half high) {
  const Half halves[2] = {low, high};
  return __builtin_bit_cast(Whole, halves);
}

inline simde__m512i maskz_cvtepu16_epi32(uint16_t mask, __m256i values) {
  return simde_mm512_maskz_mov_epi32(
      mask, join<simde__m512i>(_mm256_cvtepu16_epi32(_mm256_castsi256_si128(values)),
                               _mm256_cvtepu16_epi32(_mm256_extracti128_si256(values, 1))));
}

inline simde__m512i maskz_cvtepi8_epi32(uint16_t mask, __m128i values) {
  return simde_mm512_maskz_mov_epi32(
      mask,
      join<simde__m512i>(_mm256_cvtepi8_epi32(values), _mm256_cvtepi8_epi32(_mm_srli_si128(values, 8))));
}

inline simde__m512 maskz_cvtph_ps(uint16_t mask, __m256i values) {
  return simde_mm512_maskz_mov_ps(mask,
                                  join<simde__m512>(_mm256_cvtph_ps(_mm256_castsi256_si128(values)),
                                                    _mm256_cvtph_ps(_mm256_extracti128_si256(values, 1))));
}

template <int kRounding>
__m256i maskz_cvtps_ph(uint16_t mask, simde__m512 values) {
  __m256 halves[2];
  values = simde_mm512_maskz_mov_ps(mask, values);
  __builtin_memcpy(halves, &values, sizeof values);
  return join<__m256i>(_mm256_cvtps_ph(halves[0], kRounding), _mm256_cvtps_ph(halves[1], kRounding));
}

/// Inlined into every step of every tile, SIMDe's loops would take half an hour to compile.
template <auto kIntrinsic, class... Vectors>
[[gnu::noinline]] auto out_of_line(const Vectors&... operands) {
  return kIntrinsic(operands...);
}

}  // namespace bitfold::avx512::emulated

#undef _mm512_dpbusd_epi32
#undef _mm512_dpwssd_epi32
#undef _mm512_fmadd_ps
#undef _mm512_shuffle_epi8
#define _mm512_dpbusd_epi32 emulated::out_of_line<simde_mm512_dpbusd_epi32>
#define _mm512_dpwssd_epi32 emulated::out_of_line<simde_mm512_dpwssd_epi32>
#define _mm512_fmadd_ps emulated::out_of_line<simde_mm512_fmadd_ps>
#define _mm512_shuffle_epi8 emulated::out_of_line<simde_mm512_shuffle_epi8>

#undef _mm512_maskz_cvtps_ph
#define _mm512_maskz_cvtepi8_epi32 emulated::maskz_cvtepi8_epi32
#define _mm512_maskz_cvtepu16_epi32 emulated::maskz_cvtepu16_epi32
#define _mm512_maskz_cvtph_ps emulated::maskz_cvtph_ps
#define _mm512_maskz_cvtps_ph(mask, values, rounding) emulated::maskz_cvtps_ph<rounding>(mask, values)
