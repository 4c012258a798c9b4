// Tables of bytes that are larger than one instruction chooses from. For kernel sources only.
#pragma once

#include <bit>
#include <span>

#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

/// `second` where this bit of the byte is set.
template <size_t Bit>
[[gnu::always_inline]] inline U8 choose_by_bit(U8 bytes, U8 first, U8 second) {
  using I8 [[gnu::vector_size(kVectorBytes)]] = int8_t;
  return as<I8>(as<U16>(bytes) << (7 - Bit)) < 0 ? second : first;
}

/// By halving the table. `high` has an index's bits beyond eight.
template <size_t Size>
[[gnu::always_inline]] inline U8 entries_at(std::span<const uint8_t, Size> table, U8 low, U8 high) {
  constexpr size_t kHalf = Size / 2;
  if constexpr (Size <= 256 && requires { look_up_bytes(table, low); }) {
    return look_up_bytes(table, low);
  } else if constexpr (Size == 16) {
    return look_up(load_table(table.data()), low & 15);
  } else {
    constexpr size_t kBit = std::countr_zero(kHalf);
    return choose_by_bit<kBit % 8>(kBit < 8 ? low : high,
                                   entries_at(table.template first<kHalf>(), low, high),
                                   entries_at(table.template last<kHalf>(), low, high));
  }
}

}  // namespace bitfold::BITFOLD_ISA
