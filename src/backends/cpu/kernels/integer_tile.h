// The register tile under every integer product. For kernel sources only.
//
// Every step multiplies vectors of weights, four bytes a row, by four broadcast bytes of one token. One tile
// serves all codings and dots; a few tokens decode the weights in registers, and a batch decodes them once
// into scratch memory that stays in cache.
#pragma once

#include <bit>

#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/cpu/kernels/prefetch.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

constexpr size_t kPanelVectors = kPanelRows / kLanes;
/// A batch's tile is at least two vectors tall, or it would load a token's bytes for every multiplication.
constexpr size_t kTileVectors = std::max<size_t>(kPanelVectors, 2);
constexpr size_t kTileRows = kTileVectors * kLanes;
constexpr size_t kTileStepBytes = kTileVectors * kVectorBytes;
constexpr size_t kTileTokens = tile_rows(kTileVectors);
#ifdef BITFOLD_HAS_BYTE_SQUARES
constexpr bool kHasByteSquares = true;
#else
constexpr bool kHasByteSquares = false;
#endif
/// Decoding in registers takes half of them.
constexpr size_t kStreamingTileTokens = std::min(kStreamingTokens, kAccumulators / 2 / kPanelVectors);
constexpr bool kPairsBytes = kByteProducts == ByteProducts::Paired;
constexpr size_t kStepBytes = 4;

// Dots. Sums wrap around: the offset's share may overflow, but the true result, once that is taken off, fits.

struct WordDot {
  using Sum = U32;
  static constexpr size_t kStepsPerGroup = 2;
  static constexpr size_t kTokens = kTileTokens;

  // Even columns, then odd ones: masking and shifting widen without leaving the lane.
  static U8 operand(U8 group, size_t step) {
    if constexpr (kByteProducts == ByteProducts::SignedWeights) {
      return as<U8>(as<I16>(step == 0 ? as<U16>(group) << 8 : as<U16>(group)) >> 8);
    }
    return as<U8>(step == 0 ? as<U16>(group) & 0xFF : as<U16>(group) >> 8);
  }
  static Sum add(Sum sums, U8 weights, U8 x) { return add_pair_dots(sums, as<I16>(weights), as<I16>(x)); }
  static U32 widen(Sum sums) { return sums; }
};

struct ByteDot {
  using Sum = U32;
  static constexpr size_t kStepsPerGroup = 1;
  /// Adding pairs takes a register, and squares take tokens two by two.
  static constexpr size_t kTokens = kTileTokens - (kPairsBytes ? 1 : kHasByteSquares ? 2 : 0);

  static U8 operand(U8 group, size_t /*step*/) { return group; }
  static Sum add(Sum sums, U8 weights, U8 x) { return add_byte_dots(sums, weights, x); }
  static U32 widen(Sum sums) { return sums; }
};

/// Half the multiplications of a ByteDot that pairs, because widening waits until the end of a run.
struct LateWideningDot {
  using Sum = I16;
  static constexpr size_t kStepsPerGroup = 1;
  static constexpr size_t kTokens = kTileTokens;

  static U8 operand(U8 group, size_t /*step*/) { return group; }
  // Templates, so that only instruction sets that pair need the primitives.
  template <class Bytes>
  static Sum add(Sum sums, Bytes weights, Bytes x) {
    return sums + pinned(dot_byte_pairs(weights, x));
  }
  template <class Words>
  static U32 widen(Words sums) {
    return sum_pairs(sums);
  }
};

/// Pairs of products cannot overflow once the weights' signs have moved to the activations.
struct SignMovingDot : ByteDot {
  static constexpr size_t kTokens = kTileTokens - 2;

  template <class Bytes>
  static Sum add(Sum sums, Bytes weights, Bytes x) {
    return add_signed_byte_dots(sums, weights, x);
  }
};

/// For weights that fill a byte. They are signed, except for `ByteProducts::UnsignedWeights`.
using WholeByteDot = std::conditional_t<kPairsBytes, SignMovingDot, ByteDot>;

/// For runs of products whose sums are known to fit 16 bits.
using SmallByteDot = std::conditional_t<kPairsBytes, LateWideningDot, ByteDot>;

// A source reads units of `kLines` lines. It turns one vector of those into each step's operand.

template <Coding kCoding, class D>
struct Packed {
  static constexpr size_t kVectors = kPanelVectors;
  static constexpr size_t kLowBits = std::bit_floor(code_bits(kCoding));
  static constexpr size_t kHighBits = code_bits(kCoding) - kLowBits;
  static constexpr size_t kLines = kHighBits == 0 ? 1 : code_bits(kCoding);
  static constexpr size_t kSteps = 8 * kLines / code_bits(kCoding) * D::kStepsPerGroup;
  static constexpr size_t kTables = code_bits(kCoding) > 4 ? size_t{1} << kHighBits : 1;
  static constexpr bool kFromMemory = true;
  U8 tables[kTables]{};

  void load_tables(const uint8_t* entries) {
    unroll<kTables>([&](auto i) { tables[i] = load_table(entries + 16 * i); });
  }

  U8 operand(const uint8_t* unit, size_t step) const {
    return D::operand(bytes_of_group(unit, step / D::kStepsPerGroup), step % D::kStepsPerGroup);
  }

 private:
  /// A group's part of a plane of `Bits`, moved to start at bit `Lowest`.
  template <size_t Bits, size_t Lowest>
  static U8 field(const uint8_t* lines, size_t group) {
    const auto stored = load_bits<U16>(lines + group / (8 / Bits) * kLineBytes);
    const size_t place = group % (8 / Bits) * Bits;
    constexpr uint8_t kMask = ((1 << Bits) - 1) << Lowest;
    return as<U8>(place + 1 > Lowest ? stored >> (place - Lowest) : stored << (Lowest - place)) & kMask;
  }

  U8 bytes_of_group(const uint8_t* unit, size_t group) const {
    U8 low = field<kLowBits, 0>(unit, group);
    if constexpr (kHighBits > 0) {
      const U8 high = field<kHighBits, kLowBits>(unit + kLowBits * kLineBytes, group);
      if constexpr (has_table(kCoding) && kTables > 1) {
        U8 bytes = look_up(tables[0], low);
        unroll<kTables - 1>(
            [&](auto i) { bytes = high == uint8_t{16 * (i + 1)} ? look_up(tables[i + 1], low) : bytes; });
        return bytes;
      }
      low |= high;
    }
    if constexpr (has_table(kCoding)) return look_up(tables[0], low);
    return low;
  }
};

struct Unpacked {
  static constexpr size_t kVectors = kTileVectors;
  static constexpr size_t kLines = 1;
  static constexpr size_t kSteps = 1;
  static constexpr bool kFromMemory = false;

  static U8 operand(const uint8_t* unit, size_t /*step*/) { return load_bits<U8>(unit); }
};

// Where bytes are multiplied in squares, two unpacked steps are zipped. The first vector of the two then has
// eight columns of two rows, and the second those of the other two.

template <class D>
constexpr bool kZipsSteps = kHasByteSquares && std::is_same_v<D, ByteDot>;

template <class D>
inline void zip_steps([[maybe_unused]] uint8_t* first_step) {
  if constexpr (kZipsSteps<D>) {
    for (uint8_t* place = first_step; place != first_step + kTileStepBytes; place += kVectorBytes) {
      const auto first = load_bits<U32>(place);
      const auto second = load_bits<U32>(place + kTileStepBytes);
      store_bits(place, shuffle(first, second, [](size_t i) { return i % 2 * kLanes + i / 2; }));
      store_bits(place + kTileStepBytes,
                 shuffle(first, second, [](size_t i) { return i % 2 * kLanes + (kLanes + i) / 2; }));
    }
  }
}

/// What was unpacked to `place`, for this step.
template <class D>
inline U8 unzipped(const uint8_t* place, [[maybe_unused]] size_t step) {
  if constexpr (kZipsSteps<D>) {
    const uint8_t* pair = place - step % 2 * kTileStepBytes;
    const auto first = load_bits<U32>(pair);
    const auto second = load_bits<U32>(pair + kTileStepBytes);
    return as<U8>(step % 2 == 0 ? shuffle(first, second, [](size_t i) { return 2 * i; })
                                : shuffle(first, second, [](size_t i) { return 2 * i + 1; }));
  }
  return load_bits<U8>(place);
}

/// As `add_steps`. An odd token is paired with itself.
template <size_t Steps, size_t Tokens, class Sum>
[[gnu::always_inline]] inline void add_zipped_steps(Sum (&sums)[Tokens][kTileVectors], const uint8_t*& line,
                                                    const uint8_t*& x, size_t x_stride) {
  using U64 [[gnu::vector_size(kVectorBytes)]] = uint64_t;
  constexpr size_t kPairs = ceil_div(Tokens, 2);
  Sum squares[kPairs][2 * kTileVectors]{};
  unroll<Steps / 2>([&](auto /*pair of steps*/) __attribute__((always_inline)) {
    unroll<kPairs>([&](auto pair) {
      const auto tokens = as<U8>(U64{load_bits<uint64_t>(x + 2 * pair * x_stride),
                                     load_bits<uint64_t>(x + std::min(2 * pair + 1, Tokens - 1) * x_stride)});
      unroll<2 * kTileVectors>([&](auto v) {
        squares[pair][v] = add_byte_squares(squares[pair][v], tokens, load_bits<U8>(line + v * kVectorBytes));
      });
    });
    x += 2 * kStepBytes;
    line += 2 * kTileStepBytes;
  });
  unroll<Tokens>([&](auto token) {
    unroll<kTileVectors>([&](auto v) {
      const auto& of_pair = squares[token / 2];
      sums[token][v] +=
          as<Sum>(U64{as<U64>(of_pair[v])[token % 2], as<U64>(of_pair[kTileVectors + v])[token % 2]});
    });
  });
}

/// The bytes of the whole units that a source reads in this many steps.
template <class Source>
constexpr size_t bytes_of_steps(size_t steps) {
  return steps / Source::kSteps * Source::kLines * Source::kVectors * kVectorBytes;
}

template <class Source>
[[gnu::always_inline]] inline void prefetch_unit(const uint8_t* unit) {
  if constexpr (Source::kFromMemory) {
    unroll<Source::kLines>([&](auto line) { prefetch_stream(unit + line * kLineBytes); });
  }
}

/// Moves `line` and `x` on past these steps. `line` is a unit, of which `FirstStep` steps are done.
template <class D, size_t Steps, size_t FirstStep = 0, bool kAddsApart = false, size_t Tokens, class Source>
[[gnu::always_inline]] inline void add_steps(typename D::Sum (&sums)[Tokens][Source::kVectors], Source source,
                                             const uint8_t*& line, const uint8_t*& x, size_t x_stride) {
  constexpr size_t kVectors = Source::kVectors;
  if constexpr (kZipsSteps<D> && !Source::kFromMemory)
    return add_zipped_steps<Steps>(sums, line, x, x_stride);
  // Left to itself, the compiler gives up on inlining the larger tiles, and keeps their sums in memory.
  unroll<Steps>([&](auto step) __attribute__((always_inline)) {
    constexpr size_t kStepOfUnit = (FirstStep + step) % Source::kSteps;
    if constexpr (kStepOfUnit == 0) prefetch_unit<Source>(line);
    U8 weights[kVectors];
    unroll<kVectors>(
        [&](auto v) { weights[v] = pinned(source.operand(line + v * kVectorBytes, kStepOfUnit)); });
    unroll<Tokens>([&](auto token) {
      const auto activations = as<U8>(U32{} + load_bits<uint32_t>(x + token * x_stride));
      unroll<kVectors>([&](auto v) {
        auto& sum = sums[token][v];
        sum = pinned(kAddsApart ? sum + D::add(typename D::Sum{}, weights[v], activations)
                                : D::add(sum, weights[v], activations));
      });
    });
    x += kStepBytes;
    if constexpr (kStepOfUnit + 1 == Source::kSteps) line += bytes_of_steps<Source>(Source::kSteps);
  });
}

template <size_t Tokens, size_t Vectors>
struct TileSums {
  U32 values[Tokens][Vectors];
};

/// Finishes a tile whose outputs are `y`. A token's sums are `Vectors` vectors.
template <size_t Vectors>
[[gnu::noinline]] void scale_and_store(const U32 (*sums)[Vectors], const IntegerPanels& weights,
                                       size_t first_row, const IntegerTokens& x, size_t first_token,
                                       const Floats& y) {
  for_each_vector(y.columns, [&](size_t i, auto lanes) {
    const F32 scales = load(weights.scales + first_row + i);
    const F32 bias = load(weights.bias + first_row + i);
    for (size_t token = 0; token < y.rows; ++token) {
      const auto code_sum = static_cast<uint32_t>(x.sums[first_token + token]);
      const F32 sum =
          to_float(as<I32>(sums[token][i / kLanes] - static_cast<uint32_t>(weights.offset) * code_sum));
      store(&y.row(token)[i], mul_add(sum * x.scales[first_token + token], scales, bias), lanes);
    }
  });
}

/// Covers `y` with calls to `body(first_token, tokens, first_row, outputs)`, where `tokens` is a Constant.
/// Pass `outputs` on by reference: copying a newly stored view stalls until the last tile's stores land.
template <size_t MaxTokens, size_t Vectors, class Body>
void for_each_output_tile(Floats y, const Body& body) {
  constexpr size_t kRows = Vectors * kLanes;
  for_each_tile<MaxTokens>(y.rows, [&](size_t first_token, auto tokens) {
    for (size_t first_row = 0; first_row < y.columns; first_row += kRows) {
      const Floats outputs = y.block(first_token, first_row, tokens, std::min(kRows, y.columns - first_row));
      // The outputs' lines arrive while the sums are made.
      for (size_t i = 0; i < tokens; ++i) __builtin_prefetch(outputs.row(i).data(), /*for writing*/ 1);
      body(first_token, tokens, first_row, outputs);
    }
  });
}

/// For weights with one scale a row. `sum(tile, operands, tokens)` gives the TileSums of one tile of rows and
/// the tokens whose operands start there.
template <size_t MaxTokens, size_t Vectors, class Sum>
void multiply_tiles(const IntegerPanels& weights, const IntegerTokens& x, Floats y, const Sum& sum) {
  for_each_output_tile<MaxTokens, Vectors>(
      y, [&](size_t first_token, auto tokens, size_t first_row, const Floats& outputs) {
        __builtin_prefetch(weights.scales + first_row);
        __builtin_prefetch(weights.bias + first_row);
        const auto sums = sum(first_row / (Vectors * kLanes), x.operands.row(first_token).data(), tokens);
        scale_and_store(sums.values, weights, first_row, x, first_token, outputs);
      });
}

/// `Coding::TwoOfFour`.
void unpack_sparse(const IntegerPanels& weights, uint8_t* target);
void multiply_sparse(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x, Floats y);

}  // namespace bitfold::BITFOLD_ISA
