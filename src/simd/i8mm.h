// NEON, and its products of small matrices of bytes.
#pragma once

#include "simd/neon.h"

#define BITFOLD_HAS_BYTE_SQUARES

namespace bitfold::i8mm {

/// Each operand is two rows of eight signed bytes. Lane 2i + j gains the dot of a's row i and b's row j.
inline U32 add_byte_squares(U32 sums, U8 a, U8 b) {
  return as<U32>(vmmlaq_s32(as<int32x4_t>(sums), as<int8x16_t>(a), as<int8x16_t>(b)));
}

}  // namespace bitfold::i8mm
