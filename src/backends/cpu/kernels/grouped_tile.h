// What the grouped product's kernels share. For kernel sources only.
#pragma once

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/grouped_kernels.h"
#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {

/// Sums in 16 bits for as many steps as they are sure to fit.
template <size_t kSteps>
struct ShortRunDot : LateWideningDot {
  static constexpr size_t kRunSteps = kSteps;
};

/// For weights whose bytes are this wide. Each bit less lets twice as many products fit 16 bits.
template <size_t kBits>
using NarrowByteDot = std::conditional_t<(kPairsBytes && kBits <= 6),
                                         ShortRunDot<(128 >> std::max<size_t>(kBits, 4))>, ByteDot>;

template <size_t kBits>
using GroupedDot = std::conditional_t<(kBits == 8), WholeByteDot, NarrowByteDot<kBits>>;

/// Calls `body(source, dot)`. The source has no table yet.
template <class Body>
inline void with_dot(const Grouping& grouping, const Body& body) {
  const auto call = [&]<Coding kCoding, size_t kBits>() {
    body(Packed<kCoding, GroupedDot<kBits>>{}, GroupedDot<kBits>{});
  };
  constexpr std::array kPlain = {Coding::Plain2, Coding::Plain3, Coding::Plain4,
                                 Coding::Plain5, Coding::Plain6, Coding::Plain8};
  unroll<kPlain.size()>([&](auto i) {
    if (grouping.coding == kPlain[i]) call.template operator()<kPlain[i], code_bits(kPlain[i])>();
  });
  if (grouping.coding != Coding::Table4) return;
  if (grouping.table_bits <= 5) return call.template operator()<Coding::Table4, 5>();
  if (grouping.table_bits <= 7) return call.template operator()<Coding::Table4, 7>();
  call.template operator()<Coding::Table4, 8>();
}

/// Calls `body(source, dot, block columns as a Constant)`, as they suit the weights.
template <class Body>
inline void with_source(const GroupedPanels& weights, const Body& body) {
  with_dot(weights.grouping, [&]<Coding kCoding, class D>(Packed<kCoding, D> source, D dot) {
    if constexpr (has_table(kCoding)) source.load_tables(weights.table);
    if constexpr (has_half_blocks(kCoding)) {
      if (weights.grouping.block_columns < kBlockColumns)
        return body(source, dot, Constant<kBlockColumns / 2>{});
    }
    body(source, dot, Constant<kBlockColumns>{});
  });
}

/// Whole runs of one panel.
struct Stretch {
  const uint8_t* stored;
  const uint8_t* end;
  size_t first_run;
  size_t runs;
};

/// Covers the panel that starts at this row of `weights`.
template <class Body>
inline void for_each_stretch(const GroupedPanels& weights, size_t first_row, const Body& body) {
  const size_t panel = weights.first_panel + first_row / kPanelRows;
  const size_t runs = weights.grouping.runs();
  const size_t run_bytes = weights.grouping.run_bytes();
  const size_t at_once = weights.held != nullptr ? HeldCodes::kStretchBytes / run_bytes : runs;
  alignas(kCacheLine) uint8_t expanded[HeldCodes::kStretchBytes];
  const uint8_t* stored = weights.held != nullptr ? expanded : weights.data + panel * runs * run_bytes;
  for (size_t first = 0; first < runs; first += at_once) {
    const size_t count = std::min(at_once, runs - first);
    if (weights.held != nullptr) weights.held->expand(panel, first, count, expanded);
    body(Stretch{stored, stored + count * run_bytes, first, count});
  }
}

/// One group's, for some vectors of rows: weight = scale * (byte - zero) - min.
template <size_t Vectors>
struct GroupFactors {
  F32 scales[Vectors];
  F32 mins[Vectors];

  /// weight = scale * byte - shift
  [[gnu::always_inline]] F32 shifts(size_t v, const Factors& layout) const {
    return mul_add(scales[v], splat(static_cast<float>(layout.zero)), mins[v]);
  }
};

/// Reads the Factors of one run of a panel. Its branches go the same way throughout a matrix.
class RunFactors {
 public:
  [[gnu::always_inline]] RunFactors(const Factors& layout, const uint8_t* stored)
      : layout_(layout), multipliers_(reinterpret_cast<const int8_t*>(stored + layout.float_bytes())) {
    const auto read = [&](const auto* floats) __attribute__((always_inline)) {
      unroll<kPanelVectors>([&](auto v) {
        run_.scales[v] = load(floats + v * kLanes) * layout.unit;
        run_.mins[v] = layout.has_mins ? load(floats + kPanelRows + v * kLanes) : F32{};
      });
    };
    with_element_type(layout.type, reinterpret_cast<const std::byte*>(stored), read);
  }

  [[gnu::always_inline]] GroupFactors<kPanelVectors> of_group(size_t group) const {
    GroupFactors<kPanelVectors> factors = run_;
    const int8_t* bytes = multipliers_ + group * layout_.multiplier_bytes();
    if (layout_.multiplier_bits == 8) {
      unroll<kPanelVectors>([&](auto v) {
        factors.scales[v] *= load(bytes + v * kLanes);
        if (layout_.has_mins) factors.mins[v] *= load(bytes + kPanelRows + v * kLanes);
      });
    } else if (layout_.multiplier_bits == 4) {
      unroll<kPanelVectors>([&](auto v) {
        const I32 pairs = load_integers(bytes + v * kLanes);
        factors.scales[v] *= to_float(pairs & 15);
        factors.mins[v] *= to_float(pairs >> 4 & 15);
      });
    }
    return factors;
  }

 private:
  const Factors& layout_;
  const int8_t* multipliers_;
  GroupFactors<kPanelVectors> run_;
};

/// Calls `body(stored, first step as a Constant, factors)` for each group. It moves `stored` past the group's
/// codes. Two half blocks share a unit of lines, so the second starts at a later step.
template <size_t kBlock, class Body>
[[gnu::always_inline]] inline void for_each_group(const Factors& layout, const Stretch& stretch,
                                                  const Body& body) {
  for (const uint8_t *stored = stretch.stored, *end = stretch.end; stored != end;) {
    const RunFactors run(layout, stored);
    for (size_t byte = 0; byte < layout.bytes(); byte += kLineBytes) prefetch_stream(stored + byte);
    stored += layout.bytes();
    for (size_t group = 0; group < layout.run_groups; group += kBlockColumns / kBlock) {
      body(stored, Constant<0>{}, run.of_group(group));
      if constexpr (kBlock < kBlockColumns)
        body(stored, Constant<kBlock / kStepBytes>{}, run.of_group(group + 1));
    }
  }
}

/// Calls `body(token, v)`, both Constants, for each vector of a tile's sums.
template <class Sum, size_t Tokens, size_t Vectors, class Body>
[[gnu::always_inline]] inline void for_each_sum(const Sum (& /*sums*/)[Tokens][Vectors], const Body& body) {
  unroll<Tokens>([&](auto token)
                     __attribute__((always_inline)) { unroll<Vectors>([&](auto v) { body(token, v); }); });
}

/// Calls `body(token, v, dot)` with the dots of one block of each token. With `kTakesZero`, the weights' zero
/// is out of them: they start from the block's offset, which takes none of the multiplier's time.
template <class D, size_t Tokens, bool kTakesZero, size_t FirstStep = 0, size_t kBlock, class Source,
          class Body>
[[gnu::always_inline]] inline void dot_block(Source source, const uint8_t*& lines,
                                             const RoundedBlock<kBlock>* x, const Body& body) {
  constexpr size_t kSteps = kBlock / kStepBytes;
  const auto* codes = reinterpret_cast<const uint8_t*>(x->codes);
  U32 dots[Tokens][Source::kVectors];
  for_each_sum(dots, [&](auto token, auto v) {
    dots[token][v] = as<U32>(I32{} + (kTakesZero ? x[token].offset : 0));
  });
  if constexpr (std::is_same_v<typename D::Sum, U32>) {
    add_steps<D, kSteps, FirstStep>(dots, source, lines, codes, sizeof *x);
    for_each_sum(dots, [&](auto token, auto v) { body(token, v, to_float(as<I32>(dots[token][v]))); });
  } else {
    constexpr size_t kRunSteps = std::min(D::kRunSteps, kSteps);
    unroll<kSteps / kRunSteps>([&](auto run) __attribute__((always_inline)) {
      typename D::Sum sums[Tokens][Source::kVectors]{};
      add_steps<D, kRunSteps, FirstStep + run * kRunSteps>(sums, source, lines, codes, sizeof *x);
      for_each_sum(dots, [&](auto token, auto v) {
        dots[token][v] += D::widen(sums[token][v]);
        if constexpr ((run + 1) * kRunSteps == kSteps) body(token, v, to_float(as<I32>(dots[token][v])));
      });
    });
  }
}

/// One column of a step's operand. A dot with a lone 1 widens its bytes, signed or not.
template <class D>
inline F32 bytes_of_column(U8 operand, size_t column) {
  const auto lone_one = as<U8>(U32{} + (1U << column % kStepBytes * 8));
  return to_float(as<I32>(D::widen(D::add(typename D::Sum{}, operand, lone_one))));
}

template <size_t Vectors>
[[gnu::noinline]] void add_bias_and_store(const F32 (*totals)[Vectors], const float* bias, const Floats& y) {
  for_each_vector(y.columns, [&](size_t i, auto lanes) {
    for (size_t token = 0; token < y.rows; ++token) {
      store(&y.row(token)[i], totals[token][i / kLanes] + load(bias + i), lanes);
    }
  });
}

// The entries of GroupedKernels that have files of their own.
void stream_grouped(const GroupedPanels& weights, const RoundedTokens& x, Floats y);
size_t grouped_tile_tokens(const Grouping& grouping);
void unpack_grouped(const GroupedPanels& weights, uint8_t* target);
void multiply_grouped(const GroupedPanels& weights, const uint8_t* unpacked, const RoundedTokens& x,
                      Floats y);

}  // namespace bitfold::BITFOLD_ISA
