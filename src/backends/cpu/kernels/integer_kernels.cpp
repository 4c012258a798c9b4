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
  // A multiplication that also adds takes several cycles, which a tile with few sums would wait out.
  constexpr bool kAddsApart = !kPairsBytes && Tokens * Source::kVectors < 4;
  TileSums<Tokens, Source::kVectors> totals{};
  for (size_t step = 0; step < steps; step += run) {
    typename D::Sum sums[Tokens][Source::kVectors]{};
    const uint8_t* const end = x + std::min(run, steps - step) * kStepBytes;
    // Padding makes the steps a multiple of these.
    while (x != end)
      add_steps<D, std::max<size_t>(Source::kSteps, kZipsSteps<D> ? 8 : 4), 0, kAddsApart>(
          sums, source, lines, x, x_stride);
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

/// Decodes a panel of `steps` steps into its place among those that `Unpacked` reads.
template <class D, class Source>
[[gnu::flatten]] void unpack_panel(Source source, const uint8_t* line, size_t panel, size_t steps,
                                   uint8_t* scratch) {
  constexpr size_t kTilePanels = kTileVectors / kPanelVectors;
  uint8_t* target =
      scratch + panel / kTilePanels * bytes_of_steps<Unpacked>(steps) + panel % kTilePanels * kLineBytes;
  for (size_t done = 0; done < steps; done += Source::kSteps, line += Source::kLines * kLineBytes) {
    prefetch_unit<Source>(line);
    unroll<Source::kSteps>([&](auto step) {
      unroll<kPanelVectors>([&](auto v) {
        store_bits(target + v * kVectorBytes, source.operand(line + v * kVectorBytes, step));
      });
      target += kTileStepBytes;
      if ((done + step) % 2 == 1) zip_steps<D>(target - 2 * kTileStepBytes);
    });
  }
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

/// `Coding::SixOfEight`. A weight's place among those that are stored is the count of those before it.
template <class D>
struct SixOfEight {
  static constexpr size_t kVectors = kPanelVectors;
  static constexpr size_t kLines = code_bits(Coding::SixOfEight);
  static constexpr size_t kSteps = kSparseBlockColumns / kGroupColumns * D::kStepsPerGroup;
  static constexpr bool kFromMemory = true;
  static constexpr uint32_t kEachByte = 0x01010101;
  U8 zeros{};
  /// Kept from the compiler, which would replace one multiplication with shifts and additions.
  U32 each_later_byte = pinned(U32{} + (kEachByte << 8));

  void load_tables(const uint8_t* entries) { zeros = load_table(entries); }

  U8 operand(const uint8_t* unit, size_t step) const {
    const size_t group = step / D::kStepsPerGroup;
    const U32 is_stored = load_bits<U32>(unit) >> group & kEachByte;
    const U32 earlier = is_stored * each_later_byte;
    const U32 row_starts = as<U32>(lane_indices() & 3) * (4 * kEachByte);
    U32 stored = load_bits<U32>(unit + (1 + group / 2) * kLineBytes);
    if (group % 2 == 1) {
      const auto halves = load_bits<U32>(unit + (5 + group / 4) * kLineBytes);
      stored = stored >> 16 | (group % 4 == 1 ? halves << 16 : halves & 0xFFFF0000);
    }
    const U32 places = group % 2 == 0 ? row_starts + earlier : row_starts + 3 * kEachByte - earlier;
    return D::operand(as<U8>(is_stored) != 0 ? look_up(as<U8>(stored), as<U8>(places)) : zeros,
                      step % D::kStepsPerGroup);
  }
};

template <Coding kCoding, class D>
using SourceOf =
    std::conditional_t<kCoding == Coding::SixOfEight, SixOfEight<D>,
                       std::conditional_t<kCoding == Coding::Floating, Floating, Packed<kCoding, D>>>;

/// Calls `body(source, dot, steps of a row)`. The other plain codings are for grouped weights.
template <class Body>
void with_source(const IntegerPanels& weights, Dot dot, const Body& body) {
  constexpr std::array kCodings = {Coding::Plain2, Coding::Plain8,   Coding::Table2,
                                   Coding::Table3, Coding::Table4,   Coding::Table5,
                                   Coding::Table6, Coding::Floating, Coding::SixOfEight};
  unroll<kCodings.size()>([&](auto index) {
    constexpr Coding kCoding = kCodings[index];
    const auto call = [&]<class D>(D chosen) {
      SourceOf<kCoding, D> source;
      source.load_tables(weights.table);
      body(source, chosen, weights.padded_columns / kGroupColumns * D::kStepsPerGroup);
    };
    if (weights.coding != kCoding) return;
    if (dot == Dot::Words) return call(WordDot{});
    if constexpr (kCoding == Coding::Plain2) {
      if (dot == Dot::SmallBytes) return call(SmallByteDot{});
    }
    if constexpr (kCoding != Coding::Floating) call(ByteDot{});
  });
}

void unpack(const IntegerPanels& weights, Dot dot, uint8_t* target) {
  if (weights.coding == Coding::TwoOfFour) return unpack_sparse(weights, target);
  with_source(weights, dot, [&]<class Source, class D>(Source source, D /*dot*/, size_t steps) {
    for (size_t panel = 0; panel * kPanelRows < weights.rows; ++panel)
      unpack_panel<D>(source, weights.lines + panel * bytes_of_steps<Source>(steps), panel, steps, target);
  });
}

void multiply(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x, Floats y) {
  if (weights.coding == Coding::TwoOfFour) return multiply_sparse(weights, unpacked, x, y);
  with_source(weights, x.dot, [&]<class D>(auto source, D /*dot*/, size_t steps) {
    if (unpacked != nullptr)
      return multiply_panels<D, D::kTokens>(Unpacked{}, unpacked, steps, weights, x, y);
    multiply_panels<D, kStreamingTileTokens>(source, weights.lines, steps, weights, x, y);
  });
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

const IntegerKernels integer_kernels = {kByteProducts, kTileRows, arrange, unpack, multiply, pack_panel};

}  // namespace bitfold::BITFOLD_ISA
