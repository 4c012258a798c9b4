// The primitives of the vector layer in plain C++. This file defines what each one means; every other
// instruction set's header provides the same names.
#pragma once

#include <cstddef>
#include <span>

#include "base/float16.h"
#include "simd/byte_products.h"

namespace bitfold::portable {

constexpr size_t kVectorBytes = 16;
/// How many vectors a tile may keep in registers beside its operands.
constexpr size_t kAccumulators = 12;
constexpr ByteProducts kByteProducts = ByteProducts::Paired;

}  // namespace bitfold::portable

#include "simd/types.h"

namespace bitfold::portable {

/// a * b + c, fused where the instruction set can. Never use it for bytes that must match across CPUs.
inline F32 mul_add(F32 a, F32 b, F32 c) { return a * b + c; }

/// The value, put in a register now. Left alone, compilers regroup a tile's integer sums and spill.
template <class Vector>
inline Vector pinned(Vector value) {
  return value;
}

/// Loads widen `kLanes` elements to float.
inline F32 load(const float* source) { return load_bits<F32>(source); }

inline F32 load(const BFloat16* source) {
  using Halves [[gnu::vector_size(kVectorBytes / 2)]] = uint16_t;
  return as<F32>(__builtin_convertvector(load_bits<Halves>(source), U32) << 16);
}

inline F32 load(const Float16* source) {
  F32 values{};
  for (size_t i = 0; i < kLanes; ++i) values[i] = static_cast<float>(load_bits<Float16>(source + i));
  return values;
}

inline I32 load_integers(const int8_t* source) {
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  return __builtin_convertvector(load_bits<Bytes>(source), I32);
}

/// Rounds to nearest, ties to even.
inline void store(Float16* target, F32 values) {
  for (size_t i = 0; i < kLanes; ++i) store_bits(target + i, Float16::from(values[i]));
}

/// Integer stores take values that fit the narrower type.
inline void store(int16_t* target, I32 values) {
  using Halves [[gnu::vector_size(kVectorBytes / 2)]] = int16_t;
  store_bits(target, __builtin_convertvector(values, Halves));
}

inline void store(int8_t* target, I32 values) {
  using Quarters [[gnu::vector_size(kVectorBytes / 4)]] = int8_t;
  store_bits(target, __builtin_convertvector(values, Quarters));
}

/// Adds, in each 32-bit lane, the dot product of two pairs of signed 16-bit values.
inline U32 add_pair_dots(U32 sums, I16 a, I16 b) {
  const auto low = [](I16 pairs) { return as<I32>(as<U32>(pairs) << 16) >> 16; };
  const auto high = [](I16 pairs) { return as<I32>(pairs) >> 16; };
  return sums + as<U32>(low(a) * low(b)) + as<U32>(high(a) * high(b));
}

/// In each 16-bit lane, the dot product of two unsigned bytes with two signed ones. It must fit 16 bits.
/// Only where products are `ByteProducts::Paired`.
inline I16 dot_byte_pairs(U8 unsigned_bytes, U8 signed_bytes) {
  const auto a = as<U16>(unsigned_bytes);
  const auto b = as<U16>(signed_bytes);
  return as<I16>(a & 0xFF) * (as<I16>(b << 8) >> 8) + as<I16>(a >> 8) * (as<I16>(b) >> 8);
}

/// In each 32-bit lane, the sum of two signed 16-bit values. Only where products are `ByteProducts::Paired`.
inline U32 sum_pairs(I16 values) { return add_pair_dots(U32{}, values, I16{} + 1); }

/// Adds, in each 32-bit lane, the dot product of four bytes with four, as `kByteProducts` describes.
inline U32 add_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  return add_pair_dots(sums, dot_byte_pairs(weights, signed_bytes), I16{} + 1);
}

/// The same for signed weights of any size, against bytes above -128. Only where products are
/// `ByteProducts::Paired`.
inline U32 add_signed_byte_dots(U32 sums, U8 weights, U8 signed_bytes) {
  const auto even = [](U8 bytes) { return as<I16>(as<U16>(bytes) << 8) >> 8; };
  const auto odd = [](U8 bytes) { return as<I16>(bytes) >> 8; };
  return sums + sum_pairs(even(weights) * even(signed_bytes) + odd(weights) * odd(signed_bytes));
}

/// A table of 16 bytes, in the form that `look_up` takes.
inline U8 load_table(const uint8_t* entries) { return load_bits<U8>(entries); }

/// Each index is below 16.
inline U8 look_up(U8 table, U8 indices) {
  U8 entries{};
#pragma GCC unroll 1  // unrolled inside a tile, it takes a minute to compile
  for (size_t i = 0; i < kVectorBytes; ++i) entries[i] = table[indices[i]];
  return entries;
}

/// Only as many bits of an index count as the table needs. Other instruction sets have this for the sizes
/// that one instruction takes, if any.
template <size_t Size>
[[gnu::noinline]] U8 look_up_bytes(std::span<const uint8_t, Size> table, U8 indices) {
  U8 entries{};
  for (size_t i = 0; i < kVectorBytes; ++i) entries[i] = table[indices[i] % Size];
  return entries;
}

}  // namespace bitfold::portable
