// How a lane turns its share of a chunk into tensor-core fragments. tiles.h has the layout.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/cuda/product_kernels.h"
#include "backends/cuda/warp.cuh"

namespace bitfold::cuda {

struct FromGlobal {
  template <class T>
  __device__ static void read(const std::byte* address, T& value) {
    load_once(address, value);
  }
};

struct FromShared {
  template <class T>
  __device__ static void read(const std::byte* address, T& value) {
    value = load<T>(address);
  }
};

/// A lane's words of a chunk.
template <int kWords>
struct LaneWords {
  uint32_t at[kWords];

  template <class From>
  __device__ void read(const std::byte* chunk) {
    const auto address = [&](int word) { return chunk + word_offset(kWords, lane_index(), word); };
#pragma unroll
    for (int i = 0; i + 4 <= kWords; i += 4) {
      uint4 four;
      From::read(address(i), four);
#pragma unroll
      for (int j = 0; j < 4; ++j) at[i + j] = word_of(four, j);
    }
    if constexpr (kWords % 4 >= 2) {
      uint2 two;
      From::read(address(kWords / 4 * 4), two);
      at[kWords / 4 * 4] = two.x;
      at[kWords / 4 * 4 + 1] = two.y;
    }
    if constexpr (kWords % 2 == 1) From::read(address(kWords - 1), at[kWords - 1]);
  }
};

constexpr uint32_t power_of_two_halves(int exponent) { return 0x00010001U * (15 + exponent) << 10; }

/// In this half, the last bit is worth one.
constexpr uint32_t kHalvesOf1024 = power_of_two_halves(10);

/// Two of a word's bytes, less `kByteZero`, as halves.
__device__ inline uint32_t signed_halves(uint32_t bytes, int low, int high) {
  constexpr uint32_t kNegativeZero = (kHalvesOf1024 + kByteZero * 0x00010001) | 0x80008000;
  return add_halves(pick_bytes(bytes, kHalvesOf1024, 0x5050 | low | high << 8), kNegativeZero);
}

__device__ inline uint32_t nibble_halves(uint32_t nibbles, int index) {
  return add_halves((nibbles >> 4 * index & 0x000F000F) | kHalvesOf1024, kHalvesOf1024 | 0x80008000);
}

/// A lane's share of a chunk. In its functions, `half` is 0 for the upper row and 1 for the lower, and both
/// that and `quad` must be known when the code is compiled.
template <Levels kLevels, int kBits, Factors kFactors>
class TileChunk {
  static constexpr TileCoding kCoding = {kLevels, kBits, kFactors};
  static constexpr int kLowBits = kCoding.low_bits();
  static constexpr int kZero = kCoding.zero();
  static constexpr int kSharedWords = kCoding.shared_words();
  static constexpr int kSharedOffset = kCoding.shared_offset(0);

 public:
  static constexpr int kBytes = kCoding.chunk_bytes();
  static constexpr int kRegisters = kCoding.lane_words() + kSharedWords;
  static constexpr bool kSumsIntegers = kCoding.sums_integers();
  static constexpr bool kHasFactors = kFactors != Factors::None;
  static constexpr bool kHasSplitTable = kCoding.has_split_table();
  /// Only these meet int8 tokens in a batch.
  static constexpr bool kHasSignedTable = kLevels == Levels::Table && !kHasFactors;

  /// For the lane's first 16 columns, and for its last.
  struct GroupFactors {
    uint32_t scales[2];
    uint32_t shifts[2];
  };

  template <class From>
  __device__ void read(const std::byte* chunk) {
    words_.template read<From>(chunk);
    const std::byte* shared = chunk + kSharedOffset + lane_index() / 4 * 4 * kSharedWords;
    if constexpr (kSharedWords == 1) From::read(shared, shared_.x);
    if constexpr (kSharedWords == 2) From::read(shared, shared_);
  }

  __device__ GroupFactors factors() const {
    GroupFactors factors{};
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      uint32_t& scales = factors.scales[i];
      uint32_t& shifts = factors.shifts[i];
      if constexpr (kFactors == Factors::ByChunk) {
        scales = shared_.x;
        shifts = shared_.y;
      } else if constexpr (kFactors == Factors::Scales) {
        scales = own(0);
        shifts = centring(scales);
      } else if constexpr (kFactors == Factors::ScalesAndShifts) {
        scales = own(0);
        shifts = own(1);
      } else if constexpr (kFactors == Factors::Multipliers) {
        scales = multiply_halves(signed_halves(own(0), i, i + 2), shared_.x);
        shifts = centring(scales);
      } else if constexpr (kFactors == Factors::MultipliedPairs) {
        scales = multiply_halves(signed_halves(own(0), 0, 2), shared_.x);
        shifts = multiply_halves(signed_halves(own(0), 1, 3), shared_.y);
      } else if constexpr (kFactors == Factors::NibblePairs) {
        scales = multiply_halves(nibble_halves(own(0), 2 * i), shared_.x);
        shifts = multiply_halves(nibble_halves(own(0), 2 * i + 1), shared_.y);
      }
    }
    return factors;
  }

  /// How far four entries of a split table lie below zero, and how far above. The byte permute looks up
  /// eight, and gives their signs, which are zeros, for the other eight.
  __device__ uint2 sides(const Weights& weights, int half, int quad) const {
    const uint32_t selectors = words_.at[half * kBits + quad / 2] >> quad % 2 * 16;
    return {pick_bytes(weights.table[0], weights.table[1], selectors),
            pick_bytes(weights.table[2], weights.table[3], selectors ^ 0x8888)};
  }

  /// Four codes, or their entries in the table.
  __device__ uint32_t bytes(const Weights& weights, int half, int quad) const {
    const int first = half * kBits;
    if constexpr (kHasSplitTable) {
      const auto [below, above] = sides(weights, half, quad);
      return (0x80808080 + above - below) ^ (kHasFactors ? 0 : 0x80808080);
    } else if constexpr (kLevels == Levels::Table) {
      const uint32_t selectors = words_.at[first + quad / 4] >> quad / 2 % 2 * 2 & 0x33333333;
      return pick_bytes(weights.table[0], 0, quad % 2 == 0 ? selectors : pick_bytes(selectors, 0, 0x4432));
    } else if constexpr (kBits == kLowBits) {
      return plane<kBits, 0>(first, quad);
    } else {
      return plane<kLowBits, 0>(first, quad) | plane<kBits - kLowBits, kLowBits>(first + kLowBits, quad);
    }
  }

  /// Four weights: the even ones, and then the odd.
  __device__ uint2 halves(const Weights& weights, const GroupFactors& factors, int half, int quad) const {
    const uint32_t codes = bytes(weights, half, quad);
    if constexpr (kLevels == Levels::Float8) {
      // What moving the bits does to the exponent is in the row's scale.
      const auto widen = [&](uint32_t with_signs) {
        return pick_bytes(codes, 0, with_signs) << weights.float8_shift & weights.float8_mask;
      };
      return {widen(0xA280), widen(0xB391)};
    } else if constexpr (!kHasFactors) {
      return {signed_halves(codes ^ 0x80808080, 0, 2), signed_halves(codes ^ 0x80808080, 1, 3)};
    } else {
      uint2 pairs = {pick_bytes(codes, 0, 0x4240), pick_bytes(codes, 0, 0x4341)};
      uint32_t scales = factors.scales[quad / 4];
      if constexpr (kLevels == Levels::Integers && (kBits == 2 || kBits == 4)) {
        // Codes that are left in their places need only a mask, and a smaller scale.
        const uint32_t word = words_.at[half * kBits + quad * kBits / 8];
        const int place = quad * kBits % 8;
        const uint32_t mask = 0x00010001U * ((1 << kBits) - 1) << place;
        pairs = {word & mask, word >> 8 & mask};
        if (place > 0) scales = multiply_halves(scales, power_of_two_halves(-place));
      }
      const uint32_t scale = repeat_half(scales, half);
      const uint32_t shift = repeat_half(factors.shifts[quad / 4], half);
      return {multiply_add_halves(pairs.x, scale, shift), multiply_add_halves(pairs.y, scale, shift)};
    }
  }

 private:
  __device__ uint32_t own(int index) const { return words_.at[2 * kBits + index]; }

  __device__ static uint32_t centring(uint32_t scales) {
    return multiply_halves(scales, (0x8000U | kZero) * 0x00010001);
  }

  template <int kWidth, int kLowest>
  __device__ uint32_t plane(int first, int quad) const {
    const uint32_t word = words_.at[first + quad * kWidth / 8];
    const int right = quad * kWidth % 8 - kLowest;
    return (right >= 0 ? word >> right : word << -right) & 0x01010101U * ((1 << kWidth) - 1) << kLowest;
  }

  LaneWords<kCoding.lane_words()> words_;
  uint2 shared_;
};

/// Calls `body` with the identity of the `TileChunk` of `coding`.
template <size_t kIndex = 0, class Body>
void with_chunk(const TileCoding& coding, const Body& body) {
  if constexpr (kIndex < kTileCodings.size()) {
    constexpr TileCoding kCoding = kTileCodings[kIndex];
    if (coding != kCoding) return with_chunk<kIndex + 1>(coding, body);
    body(std::type_identity<TileChunk<kCoding.levels, kCoding.bits, kCoding.factors>>{});
  }
}

}  // namespace bitfold::cuda
