#include "backends/cpu/kernels/integer_kernels.h"

#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

template <class D, size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] TileSums<Tokens, Source::kVectors> sum_tile(Source source,
                                                                            const uint8_t* lines,
                                                                            const uint8_t* x, size_t x_stride,
                                                                            size_t steps) {
  constexpr bool kWidensLate = std::is_same_v<D, LateWideningDot>;
  const size_t run = kWidensLate ? kSmallProducts / 2 : steps;
  TileSums<Tokens, Source::kVectors> totals{};
  for (size_t step = 0; step < steps; step += run) {
    typename D::Sum sums[Tokens][Source::kVectors]{};
    const uint8_t* const end = x + std::min(run, steps - step) * kStepBytes;
    // Padding makes the steps a multiple of these.
    while (x != end) add_steps<D, std::max<size_t>(Source::kSteps, 4)>(sums, source, lines, x, x_stride);
    unroll<Tokens>([&](auto token) {
      unroll<Source::kVectors>([&](auto v) {
        U32& total = totals.values[token][v];
        total = D::widen(sums[token][v]) + (kWidensLate ? total : U32{});
      });
    });
  }
  return totals;
}

template <class D, size_t MaxTokens, class Source>
void multiply_panels(Source source, const uint8_t* lines, size_t steps, const IntegerPanels& weights,
                     const IntegerTokens& x, Floats y) {
  multiply_tiles<MaxTokens, Source::kVectors>(
      weights, x, y, [&](size_t tile, const uint8_t* operands, auto tokens) {
        return sum_tile<D, tokens>(source, lines + tile * bytes_of_steps<Source>(steps), operands,
                                   x.operands.stride, steps);
      });
}

/// `Coding::Floating`, as words. The table holds the powers of two.
struct Floating : Packed<Coding::Plain8, WordDot> {
  U8 operand(const uint8_t* unit, size_t step) const {
    const auto stored = load_bits<U8>(unit);
    const auto powers = as<U16>(look_up(tables[0], stored & 7));
    const I16 mantissas = as<I16>(step == 0 ? as<U16>(stored) << 8 : as<U16>(stored)) >> 11;
    return as<U8>(mantissas * as<I16>(step == 0 ? powers & 0xFF : powers >> 8));
  }
};

template <Coding kCoding, class D, class Source = Packed<kCoding, D>>
void multiply_as(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  Source source;
  source.load_tables(weights.table);
  const size_t steps = weights.padded_columns / kGroupColumns * D::kStepsPerGroup;
  if (y.rows <= kStreamingTokens) {
    return multiply_panels<D, kStreamingTileTokens>(source, weights.lines, steps, weights, x, y);
  }
  for (size_t panel = 0; panel * kPanelRows < weights.rows; ++panel) {
    unpack_panel(source, weights.lines + panel * bytes_of_steps<Source>(steps), panel, steps, scratch);
  }
  multiply_panels<D, D::kTokens>(Unpacked{}, scratch, steps, weights, x, y);
}

template <Coding kCoding>
void multiply_coded(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  if (x.dot == Dot::Words) return multiply_as<kCoding, WordDot>(weights, x, y, scratch);
  if constexpr (kCoding == Coding::Plain2) {
    if (x.dot == Dot::SmallBytes) return multiply_as<kCoding, SmallByteDot>(weights, x, y, scratch);
  }
  multiply_as<kCoding, ByteDot>(weights, x, y, scratch);
}

void multiply(const IntegerPanels& weights, const IntegerTokens& x, Floats y, uint8_t* scratch) {
  switch (weights.coding) {
    case Coding::Plain8:
      return multiply_coded<Coding::Plain8>(weights, x, y, scratch);
    case Coding::Floating:
      return multiply_as<Coding::Floating, WordDot, Floating>(weights, x, y, scratch);
    case Coding::Plain2:
      return multiply_coded<Coding::Plain2>(weights, x, y, scratch);
    case Coding::Table2:
      return multiply_coded<Coding::Table2>(weights, x, y, scratch);
    case Coding::Table3:
      return multiply_coded<Coding::Table3>(weights, x, y, scratch);
    case Coding::Table4:
      return multiply_coded<Coding::Table4>(weights, x, y, scratch);
    case Coding::Table5:
      return multiply_coded<Coding::Table5>(weights, x, y, scratch);
    case Coding::Table6:
      return multiply_coded<Coding::Table6>(weights, x, y, scratch);
    case Coding::TwoOfFour:
      return multiply_sparse(weights, x, y, scratch);
    default:  // the other plain codings are for grouped weights
      return;
  }
}

int32_t arrange(std::span<const int16_t> codes, Dot dot, uint8_t* operands) {
  using Narrowed [[gnu::vector_size(kVectorBytes / 2)]] = uint8_t;
  U32 sums{};
  for (size_t i = 0; i < codes.size(); i += 2 * kLanes) {
    const auto values = load_bits<I16>(&codes[i]);
    sums = add_pair_dots(sums, values, I16{} + 1);
    if (dot == Dot::Words) {
      const auto even_then_odd = [](size_t lane) { return lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2; };
      store_bits(operands + 2 * i, shuffle(values, values, even_then_odd));
    } else {
      store_bits(operands + i, __builtin_convertvector(values, Narrowed));
    }
  }
  return static_cast<int32_t>(sum_of_lanes(sums));
}

/// Packs `bits` of each code, from bit `lowest` up. It skips `gap` lines after those of each 32 columns.
///
/// A row's four bytes move as one word, so interleaving rows is a transposition of words.
[[gnu::flatten]] void pack_plane(MatrixView<const uint8_t> codes, size_t lowest, size_t bits, size_t gap,
                                 uint8_t* lines) {
  const uint32_t mask = 0x01010101U * ((1U << bits) - 1);
  for (size_t first_row = 0; first_row < kPanelRows; first_row += kLanes) {
    uint8_t* target = lines + first_row * kGroupColumns;
    U32 line{};
    for_each_vector(codes.columns / kGroupColumns, [&](size_t first_group, auto lanes) {
      F32 square[kLanes];
      unroll<kLanes>([&](auto i) {
        square[i] =
            load(reinterpret_cast<const float*>(codes.row(first_row + i).data()) + first_group, lanes);
      });
      transpose(square);
      for (size_t i = 0, group = first_group; i < lanes; ++i, ++group) {
        const size_t place = group * bits % 8;
        line |= (as<U32>(square[i]) >> lowest & mask) << place;
        if (place + bits < 8) continue;
        store_bits(target, line);
        target += (group % 8 == 7 ? 1 + gap : 1) * kLineBytes;
        line = U32{};
      }
    });
  }
}

void pack_panel(MatrixView<const uint8_t> codes, Coding coding, uint8_t* lines) {
  const size_t low_bits = std::bit_floor(code_bits(coding));
  const size_t high_bits = code_bits(coding) - low_bits;
  pack_plane(codes, 0, low_bits, high_bits, lines);
  if (high_bits > 0) pack_plane(codes, low_bits, high_bits, low_bits, lines + low_bits * kLineBytes);
}

}  // namespace

const IntegerKernels integer_kernels = {kByteProducts, kTileVectors* kLanes, arrange, multiply, pack_panel};

}  // namespace bitfold::BITFOLD_ISA
