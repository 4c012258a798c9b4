// Stands in for <immintrin.h>, so that the kernels of every extension can be tested on a processor with only
// AVX2. SIMDe provides the intrinsics, except for those that Debian 12's version lacks.
#pragma once

#include <array>
#include <cstdint>

#include <immintrin.h>

#include "base/float16.h"

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/dpwssd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/mov.h>
#include <simde/x86/avx512/shuffle.h>

namespace bitfold::BITFOLD_ISA::emulated {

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

template <class T>
auto lanes_of(const auto& vector) {
  return __builtin_bit_cast(std::array<T, sizeof vector / sizeof(T)>, vector);
}

[[gnu::noinline]] inline simde__m512i permute_bytes(const simde__m512i& low, const simde__m512i& indices,
                                                    const simde__m512i& high) {
  const auto table = lanes_of<uint8_t>(std::array{lanes_of<uint8_t>(low), lanes_of<uint8_t>(high)});
  auto lanes = lanes_of<uint8_t>(indices);
  for (uint8_t& lane : lanes) lane = table[lane % table.size()];
  return __builtin_bit_cast(simde__m512i, lanes);
}

template <class Left, class Right>
[[gnu::noinline]] __m256i add_dots(__m256i sums, __m256i left, __m256i right) {
  auto lanes = lanes_of<uint32_t>(sums);
  const auto a = lanes_of<Left>(left);
  const auto b = lanes_of<Right>(right);
  for (size_t i = 0; i < a.size(); ++i) lanes[i * sizeof(Left) / 4] += static_cast<uint32_t>(a[i] * b[i]);
  return __builtin_bit_cast(__m256i, lanes);
}

[[gnu::noinline]] inline simde__m512i cvtne2ps_pbh(const simde__m512& high, const simde__m512& low) {
  const auto values = lanes_of<float>(std::array{lanes_of<float>(low), lanes_of<float>(high)});
  std::array<BFloat16, 32> lanes{};
  for (size_t i = 0; i < lanes.size(); ++i) lanes[i] = BFloat16::from(values[i]);
  return __builtin_bit_cast(simde__m512i, lanes);
}

[[gnu::noinline]] inline simde__m512 dpbf16_ps(const simde__m512& sums, const simde__m512i& left,
                                               const simde__m512i& right) {
  auto lanes = lanes_of<float>(sums);
  const auto a = lanes_of<BFloat16>(left);
  const auto b = lanes_of<BFloat16>(right);
  for (size_t i = 0; i < a.size(); ++i) lanes[i / 2] += static_cast<float>(a[i]) * static_cast<float>(b[i]);
  return __builtin_bit_cast(simde__m512, lanes);
}

/// Inlined into every step of every tile, SIMDe's loops would take half an hour to compile.
template <auto kIntrinsic, class... Vectors>
[[gnu::noinline]] auto out_of_line(const Vectors&... operands) {
  return kIntrinsic(operands...);
}

}  // namespace bitfold::BITFOLD_ISA::emulated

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

#define __m512bh simde__m512i
#define _mm256_dpbusd_avx_epi32 emulated::add_dots<uint8_t, int8_t>
#define _mm256_dpwssd_avx_epi32 emulated::add_dots<int16_t, int16_t>
#define _mm512_cvtne2ps_pbh emulated::cvtne2ps_pbh
#define _mm512_dpbf16_ps emulated::dpbf16_ps
#define _mm512_maskz_permutexvar_epi8(mask, indices, table) emulated::permute_bytes(table, indices, table)
#define _mm512_permutex2var_epi8 emulated::permute_bytes
