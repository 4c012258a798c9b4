// The primitives of the vector layer for 64-bit Arm with the dot-product extension. simd/portable.h says what
// each one means.
#pragma once

#include <cstddef>
#include <span>

#include <arm_neon.h>

#include "base/float16.h"
#include "simd/byte_products.h"

namespace bitfold::BITFOLD_ISA {

constexpr size_t kVectorBytes = 16;
constexpr size_t kAccumulators = 24;
constexpr ByteProducts kByteProducts = ByteProducts::SignedWeights;

}  // namespace bitfold::BITFOLD_ISA

#include "simd/types.h"

namespace bitfold::BITFOLD_ISA {

inline F32 mul_add(F32 a, F32 b, F32 c) { return vfmaq_f32(c, a, b); }

template <class Vector>
inline Vector pinned(Vector value) {
  asm volatile("" : "+w"(value));
  return value;
}

inline F32 load(const float* source) { return load_bits<F32>(source); }

inline F32 load(const BFloat16* source) { return as<F32>(vshll_n_u16(load_bits<uint16x4_t>(source), 16)); }

inline F32 load(const Float16* source) { return vcvt_f32_f16(load_bits<float16x4_t>(source)); }

inline I32 load_integers(const int8_t* source) {
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(load_bits<uint32_t>(source)))));
}

inline void store(Float16* target, F32 values) { store_bits(target, vcvt_f16_f32(values)); }

inline void store(int16_t* target, I32 values) { store_bits(target, vmovn_s32(values)); }

inline void store(int8_t* target, I32 values) {
  const int16x4_t halves = vmovn_s32(values);
  store_bits(target, vget_lane_u32(as<uint32x2_t>(vmovn_s16(vcombine_s16(halves, halves))), 0));
}

inline U32 add_pair_dots(U32 sums, I16 a, I16 b) {
  return sums + as<U32>(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)));
}

inline U32 add_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  return as<U32>(vdotq_s32(as<int32x4_t>(sums), as<int8x16_t>(weights), as<int8x16_t>(signed_bytes)));
}

inline U8 load_table(const uint8_t* entries) { return load_bits<U8>(entries); }

inline U8 look_up(U8 table, U8 indices) { return vqtbl1q_u8(table, indices); }

inline U8 look_up_bytes(std::span<const uint8_t, 64> table, U8 indices) {
  return vqtbl4q_u8(vld1q_u8_x4(table.data()), indices & 63);
}

}  // namespace bitfold::BITFOLD_ISA
