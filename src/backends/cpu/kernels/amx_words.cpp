// Words are multiplied as their high and low bytes. In a panel, a row of the low bytes of four positions is
// followed by a row of their high bytes, and each is a row of a right operand.
#include "backends/cpu/kernels/amx_kernels.h"
#include "backends/cpu/kernels/square.h"

namespace bitfold::amx {
namespace {

static_assert(WordPanel::kVectors == kSquareSide);

constexpr size_t kRowBytes = sizeof WordPanel::pairs[0];

/// Pads with zeros to whole vectors of bytes.
void split_words(size_t depth, WordPanel& panel) {
  for (size_t pair = 0; 2 * pair < round_up(depth, kVectorBytes); pair += 2) {
    for (size_t first = 0; first < kSquareSide; first += kLanes) {
      const auto bytes_at = [&](size_t row) {
        return 2 * row < depth ? load_bits<U8>(panel.pairs[row][first]) : U8{};
      };
      const U8 earlier = bytes_at(pair);
      const U8 later = bytes_at(pair + 1);
      constexpr auto kLowByte = [](size_t i) { return i / 2 % 2 * kVectorBytes + i / 4 * 4 + i % 2 * 2; };
      using LowByte = decltype(kLowByte);
      store_bits(panel.pairs[pair][first], shuffle(earlier, later, kLowByte));
      store_bits(panel.pairs[pair + 1][first],
                 shuffle(earlier, later, [](size_t i) { return LowByte{}(i) + 1; }));
    }
  }
}

void pack_columns(ConstFloats vectors, WordPanel& panel) {
  avx512::word_kernels.pack_columns(vectors, panel);
  split_words(vectors.rows, panel);
}

void pack_rows(ConstFloats vectors, WordPanel& panel) {
  avx512::word_kernels.pack_rows(vectors, panel);
  split_words(vectors.columns, panel);
}

struct Halves {
  Operand low;
  Operand high;
};

Halves as_right(const WordPanel& panel) {
  return {{panel.pairs[0], 2 * kRowBytes}, {panel.pairs[1], 2 * kRowBytes}};
}

using LeftBytes = uint8_t[kSquareSide][WordPanel::kDepth];

[[gnu::flatten]] Operand as_left(Operand right, size_t depth, LeftBytes& rows) {
  for (size_t k = 0; k < depth; k += kVectorBytes) {
    for (size_t first = 0; first < kSquareSide; first += kLanes) {
      F32 words[kLanes];
      unroll<kLanes>([&](auto i) { words[i] = load_bits<F32>(right.at(k / 4 + i, 4 * first)); });
      transpose(words);
      unroll<kLanes>([&](auto i) { store_bits(&rows[first + i][k], words[i]); });
    }
  }
  return {rows, sizeof rows[0]};
}

void add_dots(const WordPanel& a, std::span<const WordPanel* const> others, size_t depth, float* sums) {
  const Tiles tiles;
  depth = round_up(depth, kVectorBytes);
  alignas(kVectorBytes) LeftBytes rows[2];
  const Halves left{as_left(as_right(a).low, depth, rows[0]), as_left(as_right(a).high, depth, rows[1])};
  for (const WordPanel* b : others) {
    const Halves right = as_right(*b);
    U32 dots[3][kSquareSide][kSquareVectors];  // by the power of 256
    clear_square();
    add_bytes_to_square<Signs::Neither>(left.low, right.low, depth);
    store_square(dots[0]);
    clear_square();
    add_bytes_to_square<Signs::Left>(left.high, right.low, depth);
    add_bytes_to_square<Signs::Right>(left.low, right.high, depth);
    store_square(dots[1]);
    clear_square();
    add_bytes_to_square<Signs::Both>(left.high, right.high, depth);
    store_square(dots[2]);
    for (size_t i = 0; i < kSquareSide; ++i) {
      for (size_t v = 0; v < kSquareVectors; ++v, sums += kLanes) {
        const U32 whole = dots[0][i][v] + (dots[1][i][v] << 8) + (dots[2][i][v] << 16);
        store(sums,
              mul_add(to_float(as<I32>(whole)), a.scales[i] * load(b->scales + v * kLanes), load(sums)));
      }
    }
  }
}

void finish(const float* sums, ConstFloats addend, Floats y) { avx512::word_kernels.finish(sums, addend, y); }

}  // namespace

const WordKernels words_in_squares = {pack_columns, pack_rows, add_dots, finish};

}  // namespace bitfold::amx
