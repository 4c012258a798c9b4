// How a chunk of a row becomes tensor-core fragments.
//
// Four lanes share a chunk, a quarter each. A lane's 16 bytes give it one fragment for each of the coding's
// steps, and `operand_offset` says which 8 bytes of the chunk's operand that fragment meets. Codes of less
// than a byte are packed in whichever order makes them cheapest to take apart.
#pragma once

#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda::rowwise {

template <int kCodeBits, bool kIsInteger, int kColumnsOfGroup = 0>
struct CodingTraits {
  static constexpr int kBits = kCodeBits;
  static constexpr bool kInteger = kIsInteger;
  static constexpr int kColumns = 8 * kChunkBytes / kBits;
  static constexpr int kOperandBytes = kInteger ? kColumns : 2 * kColumns;
  static constexpr int kSteps = kOperandBytes / 32;
  /// Scales and shifts in a chunk.
  static constexpr int kGroups = kColumnsOfGroup == 0 ? 0 : kColumns / kColumnsOfGroup;

  __device__ static int operand_offset(int quarter, int step) {
    return kBits < 8 ? 32 * step + 8 * quarter : kOperandBytes / 4 * quarter + 8 * step;
  }
};

/// Int8 or halves, as they are.
template <int kBits>
struct PlainCoding : CodingTraits<kBits, kBits == 8> {
  __device__ static uint2 fragment(const Weights& /*weights*/, const uint4& codes, int step) {
    return {word_of(codes, 2 * step), word_of(codes, 2 * step + 1)};
  }
};

/// A float8's bits are moved into a half. What that does to the exponent is in the row's scale.
struct Float8Coding : CodingTraits<8, false> {
  __device__ static uint2 fragment(const Weights& weights, const uint4& codes, int step) {
    const auto widen = [&](uint32_t with_signs) {
      return pick_bytes(word_of(codes, step), 0, with_signs) << weights.float8_shift & weights.float8_mask;
    };
    return {widen(0x9180), widen(0xB3A2)};
  }
};

/// The byte permute looks up eight entries, so sixteen take two of them and a choice.
struct Table4Coding : CodingTraits<4, true> {
  /// Where a word keeps the code of its `index`th decoded byte.
  __device__ static int slot(int index) { return index; }

  __device__ static uint2 fragment(const Weights& weights, const uint4& codes, int step) {
    const uint32_t within = word_of(codes, step) & 0x77777777;
    const uint32_t choices = (word_of(codes, step) >> 1 & 0x44444444) | 0x32103210;
    const auto look_up = [&](int shift) {
      return pick_bytes(pick_bytes(weights.table[0], weights.table[1], within >> shift),
                        pick_bytes(weights.table[2], weights.table[3], within >> shift), choices >> shift);
    };
    return {look_up(0), look_up(16)};
  }
};

struct Table2Coding : CodingTraits<2, true> {
  __device__ static int slot(int index) { return index % 8 * 2 + index / 8; }

  __device__ static uint2 fragment(const Weights& weights, const uint4& codes, int step) {
    const uint32_t selectors = word_of(codes, step / 2) >> (step % 2 * 2) & 0x33333333;
    return {pick_bytes(weights.table[0], 0, selectors), pick_bytes(weights.table[0], 0, selectors >> 16)};
  }
};

template <int kBits, int kGroupColumns>
struct AffineCoding : CodingTraits<kBits, true, kGroupColumns> {
  static constexpr int kPerByte = 8 / kBits;

  __device__ static int slot(int index) { return index % 4 * kPerByte + index / 4; }

  __device__ static uint2 fragment(const Weights& /*weights*/, const uint4& codes, int step) {
    constexpr uint32_t kMask = 0x01010101 * ((1 << kBits) - 1);
    const uint32_t word = word_of(codes, 2 * step / kPerByte) >> (2 * step % kPerByte * kBits);
    return {word & kMask, word >> kBits & kMask};
  }
};

template <class Coding>
__device__ inline const uint32_t* groups_of(const Weights& weights, int row) {
  if (Coding::kGroups == 0) return nullptr;
  return weights.rowwise.groups + first_group(row, weights.columns / Coding::kColumns * Coding::kGroups);
}

/// Calls `body` with the coding of any codes but Vectors.
template <class Body>
void with_coding(const Weights& weights, const Body& body) {
  switch (weights.rowwise.codes) {
    case Codes::Bytes:
      return body(PlainCoding<8>{});
    case Codes::Halves:
      return body(PlainCoding<16>{});
    case Codes::Float8:
      return body(Float8Coding{});
    case Codes::Table4:
      return body(Table4Coding{});
    case Codes::Table2:
      return body(Table2Coding{});
    case Codes::Affine4:
      return body(AffineCoding<4, kWideGroup>{});
    case Codes::Affine2:
      return body(AffineCoding<2, kWideGroup>{});
    case Codes::NarrowAffine4:
      return body(AffineCoding<4, kNarrowGroup>{});
    case Codes::NarrowAffine2:
      return body(AffineCoding<2, kNarrowGroup>{});
    case Codes::Vectors:
      return;
  }
}

}  // namespace bitfold::cuda::rowwise
