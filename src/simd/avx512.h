// The primitives of the vector layer for AVX-512 with VNNI. simd/portable.h says what each one means.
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

constexpr size_t kVectorBytes = 64;
constexpr size_t kAccumulators = 24;
constexpr ByteProducts kByteProducts = ByteProducts::UnsignedWeights;

}  // namespace bitfold::BITFOLD_ISA

#include "simd/types.h"

namespace bitfold::BITFOLD_ISA {

// The plain forms of several intrinsics make GCC 12 warn of an uninitialised value (GCC bug 105593). With a
// full mask, the zeroing forms compile to the same instructions.
constexpr uint16_t kAllLanes = 0xFFFF;

inline F32 mul_add(F32 a, F32 b, F32 c) {
  return as<F32>(_mm512_fmadd_ps(as<__m512>(a), as<__m512>(b), as<__m512>(c)));
}

template <class Vector>
inline Vector pinned(Vector value) {
#ifndef BITFOLD_X86_EMULATION
  asm volatile("" : "+v"(value));
#endif
  return value;
}

inline F32 load(const float* source) { return load_bits<F32>(source); }

inline F32 load(const BFloat16* source) {
  return as<F32>(as<U32>(_mm512_maskz_cvtepu16_epi32(kAllLanes, load_bits<__m256i>(source))) << 16);
}

inline F32 load(const Float16* source) {
  return as<F32>(_mm512_maskz_cvtph_ps(kAllLanes, load_bits<__m256i>(source)));
}

inline I32 load_integers(const int8_t* source) {
  return as<I32>(_mm512_maskz_cvtepi8_epi32(kAllLanes, load_bits<__m128i>(source)));
}

inline void store(Float16* target, F32 values) {
  store_bits(target, _mm512_maskz_cvtps_ph(kAllLanes, as<__m512>(values), _MM_FROUND_TO_NEAREST_INT));
}

inline void store(int16_t* target, I32 values) {
  store_bits(target, _mm512_maskz_cvtsepi32_epi16(kAllLanes, as<__m512i>(values)));
}

inline void store(int8_t* target, I32 values) {
  store_bits(target, _mm512_maskz_cvtsepi32_epi8(kAllLanes, as<__m512i>(values)));
}

inline U32 add_pair_dots(U32 sums, I16 a, I16 b) {
  return as<U32>(_mm512_dpwssd_epi32(as<__m512i>(sums), as<__m512i>(a), as<__m512i>(b)));
}

inline U32 add_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  return as<U32>(_mm512_dpbusd_epi32(as<__m512i>(sums), as<__m512i>(weights), as<__m512i>(signed_bytes)));
}

inline U8 load_table(const uint8_t* entries) {
  return as<U8>(_mm512_maskz_broadcast_i32x4(kAllLanes, load_bits<__m128i>(entries)));
}

inline U8 look_up(U8 table, U8 indices) {
  return as<U8>(_mm512_shuffle_epi8(as<__m512i>(table), as<__m512i>(indices)));
}

}  // namespace bitfold::BITFOLD_ISA
