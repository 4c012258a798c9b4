// 2:4 sparsity. Each row shuffles the two activations that it needs out of a group's four, which takes half
// of the multiplications and leaves the rest to execution units that were idle.
#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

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

template <size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] TileSums<Tokens, kPanelVectors> sum_sparse_tile(const uint8_t* lines,
                                                                                const uint8_t* x,
                                                                                size_t x_stride,
                                                                                size_t groups) {
  using U64 [[gnu::vector_size(kVectorBytes)]] = uint64_t;
  const Source source;
  U32 sums[Tokens][kPanelVectors]{};
  for (const uint8_t* end = x + groups * kGroupOperandBytes; x != end; lines += Source::kLines * kLineBytes) {
    prefetch_unit<Source>(lines);
    unroll<Source::kGroups>([&](auto group) {
      WeightPairs pairs[kPanelVectors];
      unroll<kPanelVectors>([&](auto v) { pairs[v] = source.pairs(lines + v * kVectorBytes, group); });
      unroll<Tokens>([&](auto token) {
        const auto four =
            as<U8>(U64{} + load_bits<uint64_t>(x + token * x_stride + group * kGroupOperandBytes));
        unroll<kPanelVectors>([&](auto v) {
          const auto picked = as<I16>(look_up(four, pairs[v].picks));
          sums[token][v] = pinned(add_pair_dots(sums[token][v], picked, pairs[v].weights));
        });
      });
    });
    x += Source::kGroups * kGroupOperandBytes;
  }
  TileSums<Tokens, kPanelVectors> totals;
  unroll<Tokens>(
      [&](auto token) { unroll<kPanelVectors>([&](auto v) { totals.values[token][v] = sums[token][v]; }); });
  return totals;
}

template <size_t MaxTokens, class Source>
void multiply_sparse_panels(const uint8_t* lines, const IntegerPanels& weights, const IntegerTokens& x,
                            Floats y) {
  const size_t groups = weights.padded_columns / kGroupColumns;
  multiply_tiles<MaxTokens, kPanelVectors>(
      weights, x, y, [&](size_t panel, const uint8_t* operands, auto tokens) {
        return sum_sparse_tile<tokens, Source>(
            lines + panel * (groups / Source::kGroups) * Source::kLines * kLineBytes, operands,
            x.operands.stride, groups);
      });
}

[[gnu::flatten]] void unpack_pairs(const uint8_t* lines, size_t blocks, uint8_t* target) {
  const PackedPairs source;
  for (size_t block = 0; block < blocks; ++block, lines += PackedPairs::kLines * kLineBytes) {
    prefetch_unit<PackedPairs>(lines);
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

}  // namespace

void unpack_sparse(const IntegerPanels& weights, uint8_t* target) {
  const size_t panels = ceil_div(weights.rows, kPanelRows);
  unpack_pairs(weights.lines, panels * weights.padded_columns / kSparseBlockColumns, target);
}

void multiply_sparse(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x,
                     Floats y) {
  if (unpacked == nullptr) return multiply_sparse_panels<4, PackedPairs>(weights.lines, weights, x, y);
  // The picks take a token's worth of registers.
  multiply_sparse_panels<tile_rows(kPanelVectors) - 1, UnpackedPairs>(unpacked, weights, x, y);
}

}  // namespace bitfold::BITFOLD_ISA
