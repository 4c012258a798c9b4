// Every step multiplies a vector of weights, four bytes a row, by four broadcast bytes of one token. One tile
// serves all codings and dots; a few tokens decode the weights in registers, and a batch decodes them once
// into scratch memory that stays in cache.
#include "kernels/integer_kernels.h"

#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kPanelVectors = kPanelRows / kLanes;
constexpr size_t kStepBytes = 4;
constexpr size_t kPrefetchBytes = 2048;  // tuned on Zen 3

// Dots. Sums wrap around: the offset's share may overflow, but the true result, once that is taken off, fits.

struct WordDot {
  using Sum = U32;
  static constexpr size_t kStepsPerGroup = 2;
  static constexpr size_t kTokens = kAccumulators / kPanelVectors;

  // Even columns, then odd ones: masking and shifting widen without leaving the lane.
  static U8 operand(U8 group, size_t step) {
    return as<U8>(step == 0 ? as<U16>(group) & 0xFF : as<U16>(group) >> 8);
  }
  static Sum product(U8 weights, U8 x) { return dot_pairs(as<I16>(weights), as<I16>(x)); }
};

struct ByteDot {
  using Sum = U32;
  static constexpr size_t kStepsPerGroup = 1;
  static constexpr size_t kTokens = (kAccumulators - 2) / kPanelVectors;  // the ones take a register

  static U8 operand(U8 group, size_t /*step*/) { return group; }
  static Sum product(U8 weights, U8 x) { return dot_pairs(dot_byte_pairs(weights, x), I16{} + 1); }
};

// Half the multiplications of ByteDot, because widening waits until the end of a run.
struct SmallByteDot {
  using Sum = I16;
  static constexpr size_t kStepsPerGroup = 1;
  static constexpr size_t kTokens = kAccumulators / kPanelVectors;

  static U8 operand(U8 group, size_t /*step*/) { return group; }
  static Sum product(U8 weights, U8 x) { return dot_byte_pairs(weights, x); }
};

// Sources turn one vector of a line into the operand of each of that line's steps.

template <Coding kCoding, class D>
struct Packed {
  static constexpr size_t kBits = code_bits(kCoding);
  static constexpr size_t kSteps = 8 / kBits * D::kStepsPerGroup;
  static constexpr bool kFromMemory = true;
  U8 table;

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
  static constexpr size_t kSteps = 1;
  static constexpr bool kFromMemory = false;

  static U8 operand(U8 stored, size_t /*step*/) { return stored; }
};

template <class D, size_t Tokens, class Source>
[[gnu::always_inline]] inline void accumulate(typename D::Sum (&sums)[Tokens][kPanelVectors], Source source,
                                              const uint8_t* line, const uint8_t* x, size_t x_stride,
                                              size_t steps) {
  // Padding makes the steps a multiple of this.
  constexpr size_t kLinesAtOnce = Source::kSteps < 4 ? 4 / Source::kSteps : 1;
  for (size_t done = 0; done < steps; done += kLinesAtOnce * Source::kSteps) {
    unroll<kLinesAtOnce>([&](auto) {
      if constexpr (Source::kFromMemory) __builtin_prefetch(line + kPrefetchBytes);
      unroll<Source::kSteps>([&](auto step) {
        U8 weights[kPanelVectors];
        unroll<kPanelVectors>([&](auto v) {
          weights[v] = pinned(source.operand(load_bits<U8>(line + v * kVectorBytes), step));
        });
        unroll<Tokens>([&](auto token) {
          const auto activations = as<U8>(U32{} + load_bits<uint32_t>(x + token * x_stride));
          typename D::Sum products[kPanelVectors];
          unroll<kPanelVectors>([&](auto v) { products[v] = pinned(D::product(weights[v], activations)); });
          unroll<kPanelVectors>([&](auto v) { sums[token][v] = pinned(sums[token][v] + products[v]); });
        });
        x += kStepBytes;
      });
      line += kLineBytes;
    });
  }
}

template <size_t Tokens>
struct TileSums {
  U32 values[Tokens][kPanelVectors];
};

template <class D, size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] TileSums<Tokens> sum_tile(Source source, const uint8_t* lines,
                                                          const uint8_t* x, size_t x_stride, size_t steps) {
  constexpr bool kWidensLate = std::is_same_v<typename D::Sum, I16>;
  const size_t run = kWidensLate ? kSmallProducts / 2 : steps;
  TileSums<Tokens> totals{};
  for (size_t step = 0; step < steps; step += run) {
    typename D::Sum sums[Tokens][kPanelVectors]{};
    accumulate<D>(sums, source, lines + step / Source::kSteps * kLineBytes, x + step * kStepBytes, x_stride,
                  std::min(run, steps - step));
    unroll<Tokens>([&](auto token) {
      unroll<kPanelVectors>([&](auto v) {
        if constexpr (kWidensLate) {
          totals.values[token][v] += dot_pairs(sums[token][v], I16{} + 1);
        } else {
          totals.values[token][v] = sums[token][v];
        }
      });
    });
  }
  return totals;
}

void scale_and_store(const U32 (&sums)[kPanelVectors], const IntegerPanels& weights, size_t first_row,
                     const IntegerTokens& x, size_t token, Floats y) {
  const uint32_t offset_share = static_cast<uint32_t>(weights.offset) * static_cast<uint32_t>(x.sums[token]);
  for_each_vector(std::min(kPanelRows, weights.rows - first_row), [&](size_t i, auto lanes) {
    const size_t row = first_row + i;
    const F32 sum = to_float(as<I32>(sums[i / kLanes] - offset_share));
    store(&y.row(token)[row],
          mul_add(sum * x.scales[token], load(weights.scales + row), load(weights.bias + row)), lanes);
  });
}

/// `sum(panel, operands, tokens)` gives the TileSums of one panel and the tokens whose operands start there.
template <size_t MaxTokens, class Sum>
void multiply_tiles(const IntegerPanels& weights, const IntegerTokens& x, Floats y, const Sum& sum) {
  for_each_tile<MaxTokens>(y.rows, [&](size_t first_token, auto tokens) {
    for (size_t row = 0; row < weights.rows; row += kPanelRows) {
      // What the scaling will need arrives while the sums are made.
      __builtin_prefetch(weights.scales + row);
      __builtin_prefetch(weights.bias + row);
      for (size_t i = 0; i < tokens; ++i) __builtin_prefetch(&y.row(first_token + i)[row], /*for writing*/ 1);
      const auto sums = sum(row / kPanelRows, x.operands.row(first_token).data(), tokens);
      for (size_t i = 0; i < tokens; ++i) {
        scale_and_store(sums.values[i], weights, row, x, first_token + i, y);
      }
    }
  });
}

template <class D, size_t MaxTokens, class Source>
void multiply_panels(Source source, const uint8_t* lines, const IntegerPanels& weights,
                     const IntegerTokens& x, Floats y) {
  const size_t steps = weights.padded_columns / kGroupColumns * D::kStepsPerGroup;
  const size_t panel_bytes = steps / Source::kSteps * kLineBytes;
  multiply_tiles<MaxTokens>(weights, x, y, [&](size_t panel, const uint8_t* operands, auto tokens) {
    return sum_tile<D, tokens>(source, lines + panel * panel_bytes, operands, x.operands.stride, steps);
  });
}

template <class Source>
[[gnu::flatten]] void unpack(Source source, const uint8_t* line, size_t line_count, uint8_t* target) {
  for (size_t i = 0; i < line_count; ++i, line += kLineBytes) {
    __builtin_prefetch(line + kPrefetchBytes);
    unroll<Source::kSteps>([&](auto step) {
      unroll<kPanelVectors>([&](auto v) {
        store_bits(target, source.operand(load_bits<U8>(line + v * kVectorBytes), step));
        target += kVectorBytes;
      });
    });
  }
}

template <Coding kCoding, class D>
void multiply_as(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  const Packed<kCoding, D> source{load_table(weights.table.data())};
  if (y.rows <= kStreamingTokens) {
    return multiply_panels<D, std::min(kStreamingTokens, kAccumulators / 2 / kPanelVectors)>(
        source, weights.lines, weights, x, y);
  }
  const size_t packed_bytes =
      round_up(weights.rows, kPanelRows) * weights.padded_columns * code_bits(kCoding) / 8;
  unpack(source, weights.lines, packed_bytes / kLineBytes, scratch);
  multiply_panels<D, D::kTokens>(Unpacked{}, scratch, weights, x, y);
}

template <Coding kCoding>
void multiply_coded(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  if (x.dot == Dot::Words) return multiply_as<kCoding, WordDot>(weights, x, y, scratch);
  if constexpr (kCoding == Coding::Crumbs) {
    if (x.dot == Dot::SmallBytes) return multiply_as<kCoding, SmallByteDot>(weights, x, y, scratch);
  }
  multiply_as<kCoding, ByteDot>(weights, x, y, scratch);
}

// 2:4 sparsity. Each row shuffles the two activations that it needs out of a group's four, which takes half
// of the multiplications and leaves the rest to execution units that were idle.

constexpr size_t kBlockGroups = kSparseBlockColumns / kGroupColumns;
constexpr size_t kGroupOperandBytes = kGroupColumns * activation_bytes(Dot::Words);

struct WeightPairs {
  U8 picks;
  I16 weights;
};

struct PackedPairs {
  static constexpr size_t kGroups = kBlockGroups;
  static constexpr size_t kLines = 5;
  static constexpr bool kFromMemory = true;
  /// Kept from the compiler, which would replace one multiplication with three shifts and additions.
  U16 both_bytes_doubled = pinned(U16{} + 0x0202);

  WeightPairs pairs(const uint8_t* lines, size_t group) const {
    const U16 places = (load_bits<U16>(lines) >> (2 * group)) & 3;
    const auto two_groups = load_bits<U16>(lines + (1 + group / 2) * kLineBytes);
    return {as<U8>(places * both_bytes_doubled + 0x0100),
            as<I16>(group % 2 == 0 ? two_groups << 8 : two_groups) >> 8};
  }
};

struct UnpackedPairs {
  static constexpr size_t kGroups = 4;
  static constexpr size_t kLines = 2 * kGroups;
  static constexpr bool kFromMemory = false;

  static WeightPairs pairs(const uint8_t* lines, size_t group) {
    return {load_bits<U8>(lines + 2 * group * kLineBytes),
            load_bits<I16>(lines + (2 * group + 1) * kLineBytes)};
  }
};

template <class Source>
[[gnu::always_inline]] inline void prefetch_lines(const uint8_t* lines) {
  if constexpr (Source::kFromMemory) {
    unroll<Source::kLines>(
        [&](auto line) { __builtin_prefetch(lines + line * kLineBytes + kPrefetchBytes); });
  }
}

template <size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] TileSums<Tokens> sum_sparse_tile(const uint8_t* lines, const uint8_t* x,
                                                                 size_t x_stride, size_t groups) {
  using U64 [[gnu::vector_size(kVectorBytes)]] = uint64_t;
  const Source source;
  U32 sums[Tokens][kPanelVectors]{};
  for (const uint8_t* end = x + groups * kGroupOperandBytes; x != end; lines += Source::kLines * kLineBytes) {
    prefetch_lines<Source>(lines);
    unroll<Source::kGroups>([&](auto group) {
      WeightPairs pairs[kPanelVectors];
      unroll<kPanelVectors>([&](auto v) { pairs[v] = source.pairs(lines + v * kVectorBytes, group); });
      unroll<Tokens>([&](auto token) {
        const auto four =
            as<U8>(U64{} + load_bits<uint64_t>(x + token * x_stride + group * kGroupOperandBytes));
        unroll<kPanelVectors>([&](auto v) {
          const U32 products = pinned(dot_pairs(as<I16>(look_up(four, pairs[v].picks)), pairs[v].weights));
          sums[token][v] = pinned(sums[token][v] + products);
        });
      });
    });
    x += Source::kGroups * kGroupOperandBytes;
  }
  TileSums<Tokens> totals;
  unroll<Tokens>(
      [&](auto token) { unroll<kPanelVectors>([&](auto v) { totals.values[token][v] = sums[token][v]; }); });
  return totals;
}

template <size_t MaxTokens, class Source>
void multiply_sparse_panels(const uint8_t* lines, const IntegerPanels& weights, const IntegerTokens& x,
                            Floats y) {
  const size_t groups = weights.padded_columns / kGroupColumns;
  multiply_tiles<MaxTokens>(weights, x, y, [&](size_t panel, const uint8_t* operands, auto tokens) {
    return sum_sparse_tile<tokens, Source>(
        lines + panel * (groups / Source::kGroups) * Source::kLines * kLineBytes, operands, x.operands.stride,
        groups);
  });
}

[[gnu::flatten]] void unpack_pairs(const uint8_t* lines, size_t blocks, uint8_t* target) {
  const PackedPairs source;
  for (size_t block = 0; block < blocks; ++block, lines += PackedPairs::kLines * kLineBytes) {
    prefetch_lines<PackedPairs>(lines);
    unroll<kBlockGroups>([&](auto group) {
      unroll<kPanelVectors>([&](auto v) {
        const WeightPairs pairs = source.pairs(lines + v * kVectorBytes, group);
        store_bits(target + v * kVectorBytes, pairs.picks);
        store_bits(target + kLineBytes + v * kVectorBytes, pairs.weights);
      });
      target += 2 * kLineBytes;
    });
  }
}

void multiply_sparse(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  if (y.rows <= kStreamingTokens) {
    return multiply_sparse_panels<kStreamingTokens, PackedPairs>(weights.lines, weights, x, y);
  }
  const size_t panels = ceil_div(weights.rows, kPanelRows);
  unpack_pairs(weights.lines, panels * weights.padded_columns / kSparseBlockColumns, scratch);
  // The picks take a token's worth of registers.
  multiply_sparse_panels<kAccumulators / kPanelVectors - 1, UnpackedPairs>(scratch, weights, x, y);
}

void multiply(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  switch (weights.coding) {
    case Coding::Bytes:
      return multiply_coded<Coding::Bytes>(weights, x, y, scratch);
    case Coding::NibbleTable:
      return multiply_coded<Coding::NibbleTable>(weights, x, y, scratch);
    case Coding::CrumbTable:
      return multiply_coded<Coding::CrumbTable>(weights, x, y, scratch);
    case Coding::Crumbs:
      return multiply_coded<Coding::Crumbs>(weights, x, y, scratch);
    case Coding::TwoOfFour:
      return multiply_sparse(weights, x, y, scratch);
  }
}

int32_t arrange(std::span<const int16_t> codes, Dot dot, uint8_t* operands) {
  using Narrowed [[gnu::vector_size(kVectorBytes / 2)]] = uint8_t;
  U32 sums{};
  for (size_t i = 0; i < codes.size(); i += 2 * kLanes) {
    const auto values = load_bits<I16>(&codes[i]);
    sums += dot_pairs(values, I16{} + 1);
    if (dot == Dot::Words) {
      const auto even_then_odd = [](size_t lane) { return lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2; };
      store_bits(operands + 2 * i, shuffle(values, values, even_then_odd));
    } else {
      store_bits(operands + i, __builtin_convertvector(values, Narrowed));
    }
  }
  return static_cast<int32_t>(sum_of_lanes(sums));
}

// A row's four bytes move as one word, so interleaving rows is a transposition of words.
[[gnu::flatten]] void pack_panel(MatrixView<const uint8_t> codes, Coding coding, uint8_t* lines) {
  const size_t bits = code_bits(coding);
  const size_t planes = 8 / bits;
  for (size_t first_row = 0; first_row < kPanelRows; first_row += kLanes) {
    uint8_t* target = lines + first_row * kGroupColumns;
    U32 line{};
    size_t plane = 0;
    for_each_vector(codes.columns / kGroupColumns, [&](size_t group, auto lanes) {
      F32 square[kLanes];
      unroll<kLanes>([&](auto i) {
        square[i] = load(reinterpret_cast<const float*>(codes.row(first_row + i).data()) + group, lanes);
      });
      transpose(square);
      for (size_t i = 0; i < lanes; ++i) {
        line |= as<U32>(square[i]) << (plane * bits);
        if (++plane < planes) continue;
        store_bits(target, line);
        target += kLineBytes;
        line = U32{};
        plane = 0;
      }
    });
  }
}

}  // namespace

const IntegerKernels integer_kernels = {arrange, multiply, pack_panel};

}  // namespace bitfold::BITFOLD_ISA
