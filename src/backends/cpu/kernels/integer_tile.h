// The register tile under every integer product. For kernel sources only.
//
// Every step multiplies vectors of weights, four bytes a row, by four broadcast bytes of one token. One tile
// serves all codings and dots; a few tokens decode the weights in registers, and a batch decodes them once
// into scratch memory that stays in cache.
#pragma once

#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/cpu/kernels/prefetch.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

constexpr size_t kPanelVectors = kPanelRows / kLanes;
/// A batch's tile is at least two vectors tall, or it would load a token's bytes for every multiplication.
constexpr size_t kTileVectors = std::max<size_t>(kPanelVectors, 2);
constexpr size_t kTileTokens = tile_rows(kTileVectors);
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
  static constexpr size_t kTokens = kTileTokens - (kPairsBytes ? 1 : 0);  // adding pairs takes a register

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

/// For runs of products whose sums are known to fit 16 bits.
using SmallByteDot = std::conditional_t<kPairsBytes, LateWideningDot, ByteDot>;

// Sources turn one vector of a line into the operand of each of that line's steps.

template <Coding kCoding, class D>
struct Packed {
  static constexpr size_t kVectors = kPanelVectors;
  static constexpr size_t kBits = code_bits(kCoding);
  static constexpr size_t kSteps = 8 / kBits * D::kStepsPerGroup;
  static constexpr bool kFromMemory = true;
  U8 table{};

  U8 operand(U8 stored, size_t step) const {
    constexpr uint8_t kMask = (1 << kBits) - 1;
    U8 group = as<U8>(as<U16>(stored) >> (step / D::kStepsPerGroup * kBits)) & kMask;
    if constexpr (kCoding == Coding::NibbleTable || kCoding == Coding::CrumbTable) {
      group = look_up(table, group);
    }
    return D::operand(group, step % D::kStepsPerGroup);
  }
};

struct Unpacked {
  static constexpr size_t kVectors = kTileVectors;
  static constexpr size_t kSteps = 1;
  static constexpr bool kFromMemory = false;

  static U8 operand(U8 stored, size_t /*step*/) { return stored; }
};

/// The bytes that a source reads in this many steps.
template <class Source>
constexpr size_t bytes_of_steps(size_t steps) {
  return steps / Source::kSteps * Source::kVectors * kVectorBytes;
}

/// Moves `line` and `x` on past these steps, which make up whole lines.
template <class D, size_t Steps, size_t Tokens, class Source>
[[gnu::always_inline]] inline void add_steps(typename D::Sum (&sums)[Tokens][Source::kVectors], Source source,
                                             const uint8_t*& line, const uint8_t*& x, size_t x_stride) {
  constexpr size_t kVectors = Source::kVectors;
  // A multiplication that also adds takes several cycles, which a tile with few sums would wait out.
  constexpr bool kAddsApart = !kPairsBytes && Tokens * kVectors < 4;
  // Left to itself, the compiler gives up on inlining the larger tiles, and keeps their sums in memory.
  unroll<Steps>([&](auto step) __attribute__((always_inline)) {
    constexpr size_t kStepOfLine = step % Source::kSteps;
    if constexpr (Source::kFromMemory && kStepOfLine == 0) prefetch_stream(line);
    U8 weights[kVectors];
    unroll<kVectors>([&](auto v) {
      weights[v] = pinned(source.operand(load_bits<U8>(line + v * kVectorBytes), kStepOfLine));
    });
    unroll<Tokens>([&](auto token) {
      const auto activations = as<U8>(U32{} + load_bits<uint32_t>(x + token * x_stride));
      unroll<kVectors>([&](auto v) {
        auto& sum = sums[token][v];
        sum = pinned(kAddsApart ? sum + D::add(typename D::Sum{}, weights[v], activations)
                                : D::add(sum, weights[v], activations));
      });
    });
    x += kStepBytes;
    if constexpr (kStepOfLine + 1 == Source::kSteps) line += kVectors * kVectorBytes;
  });
}

/// Decodes a panel of `steps` steps into its place among those that `Unpacked` reads.
template <class Source>
[[gnu::flatten]] void unpack_panel(Source source, const uint8_t* line, size_t panel, size_t steps,
                                   uint8_t* scratch) {
  constexpr size_t kTilePanels = kTileVectors / kPanelVectors;
  uint8_t* target =
      scratch + panel / kTilePanels * bytes_of_steps<Unpacked>(steps) + panel % kTilePanels * kLineBytes;
  for (size_t done = 0; done < steps; done += Source::kSteps, line += kLineBytes) {
    prefetch_stream(line);
    unroll<Source::kSteps>([&](auto step) {
      unroll<kPanelVectors>([&](auto v) {
        store_bits(target + v * kVectorBytes, source.operand(load_bits<U8>(line + v * kVectorBytes), step));
      });
      target += kTilePanels * kLineBytes;
    });
  }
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
/// Pass `outputs` on by reference: copying a view that was just stored stalls until the last tile's stores
/// land.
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
void multiply_sparse(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch);

}  // namespace bitfold::BITFOLD_ISA
