// The primitives of the vector layer for AVX2 with FMA and F16C. simd/portable.h says what each one means.
#pragma once

#include <cstddef>

#ifdef BITFOLD_X86_EMULATION
#include BITFOLD_X86_EMULATION
#else
#include <immintrin.h>
#endif

#include "base/float16.h"
#include "simd/byte_products.h"

namespace bitfold::BITFOLD_ISA {

constexpr size_t kVectorBytes = 32;
constexpr size_t kAccumulators = 12;
#ifndef BITFOLD_OWN_DOTS
constexpr ByteProducts kByteProducts = ByteProducts::Paired;
#endif

}  // namespace bitfold::BITFOLD_ISA

#include "simd/types.h"

namespace bitfold::BITFOLD_ISA {

inline F32 mul_add(F32 a, F32 b, F32 c) { return _mm256_fmadd_ps(a, b, c); }

template <class Vector>
inline Vector pinned(Vector value) {
  asm volatile("" : "+x"(value));
  return value;
}

inline F32 load(const float* source) { return load_bits<F32>(source); }

inline F32 load(const BFloat16* source) {
  return as<F32>(as<U32>(_mm256_cvtepu16_epi32(load_bits<__m128i>(source))) << 16);
}

inline F32 load(const Float16* source) { return _mm256_cvtph_ps(load_bits<__m128i>(source)); }

inline I32 load_integers(const int8_t* source) {
  return as<I32>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load_bits<int64_t>(source))));
}

inline void store(Float16* target, F32 values) {
  store_bits(target, _mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
}

inline __m128i pack_to_int16(I32 values) {
  const auto whole = as<__m256i>(values);
  return _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1));
}

inline void store(int16_t* target, I32 values) { store_bits(target, pack_to_int16(values)); }

inline void store(int8_t* target, I32 values) {
  const __m128i halves = pack_to_int16(values);
  store_bits(target, _mm_cvtsi128_si64(_mm_packs_epi16(halves, halves)));
}

#ifndef BITFOLD_OWN_DOTS
inline U32 add_pair_dots(U32 sums, I16 a, I16 b) {
  // Adding in place keeps a full tile from being shuffled between registers, and spilled.
  asm("vpaddd %1, %0, %0" : "+x"(sums) : "x"(pinned(_mm256_madd_epi16(as<__m256i>(a), as<__m256i>(b)))));
  return sums;
}

inline I16 dot_byte_pairs(U8 unsigned_bytes, U8 signed_bytes) {
  return as<I16>(_mm256_maddubs_epi16(as<__m256i>(unsigned_bytes), as<__m256i>(signed_bytes)));
}

inline U32 sum_pairs(I16 values) {
  return as<U32>(_mm256_madd_epi16(as<__m256i>(values), _mm256_set1_epi16(1)));
}

inline U32 add_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  return add_pair_dots(sums, dot_byte_pairs(weights, signed_bytes), I16{} + 1);
}

inline U32 add_signed_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  const auto stored = as<__m256i>(weights);
  return add_byte_dots(sums, as<U8>(_mm256_abs_epi8(stored)),
                       as<U8>(_mm256_sign_epi8(as<__m256i>(signed_bytes), stored)));
}
#endif

inline U8 load_table(const uint8_t* entries) {
  return as<U8>(_mm256_broadcastsi128_si256(load_bits<__m128i>(entries)));
}

inline U8 look_up(U8 table, U8 indices) {
  return as<U8>(_mm256_shuffle_epi8(as<__m256i>(table), as<__m256i>(indices)));
}

}  // namespace bitfold::BITFOLD_ISA
