// The square of sums under every product of bfloat16 and of AMX. For kernel sources only.
//
// The left operand is rows. The right has a word for each of 32 columns in each of its rows, which holds two
// bfloat16 or four bytes that follow one another along the sum.
#pragma once

#include "backends/cpu/kernels/bfloat16_kernels.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {

constexpr size_t kSquareVectors = kSquareSide / kLanes;

/// Strides and depths are in bytes. A depth is whole vectors.
struct Operand {
  const void* data;
  size_t stride;

  const std::byte* at(size_t row, size_t byte) const {
    return static_cast<const std::byte*>(data) + row * stride + byte;
  }
};

#ifdef BITFOLD_HAS_TILES
/// Tiles 0 to 3 are the square's quarters.
inline void clear_square() {
  unroll<4>([](auto quarter) { zero_tile<quarter>(); });
}

/// `add(sums, left, right)` multiplies the tiles whose numbers it is given as Constants.
template <class Add>
[[gnu::always_inline]] inline void add_to_square(Operand left, Operand right, size_t depth, const Add& add) {
  for (size_t k = 0; k < depth; k += kVectorBytes) {
    unroll<4>([&](auto quarter) {
      constexpr size_t kRow = quarter / 2;
      constexpr size_t kColumn = quarter % 2;
      if constexpr (kColumn == 0) load_tile<4 + kRow>(left.at(kRow * kLanes, k), left.stride);
      if constexpr (kRow == 0) load_tile<6 + kColumn>(right.at(k / 4, kColumn * kVectorBytes), right.stride);
      add(quarter, Constant<4 + kRow>{}, Constant<6 + kColumn>{});
    });
  }
}

template <Signs kSigns>
inline void add_bytes_to_square(Operand left, Operand right, size_t depth) {
  add_to_square(left, right, depth,
                [](auto sums, auto a, auto b) { add_byte_tile_dots<sums, a, b, kSigns>(); });
}

template <class Vector>
inline void store_square(Vector (&sums)[kSquareSide][kSquareVectors]) {
  unroll<4>(
      [&](auto quarter) { store_tile<quarter>(&sums[quarter / 2 * kLanes][quarter % 2], sizeof sums[0]); });
}

inline void multiply_square(Operand left, Operand right, size_t depth,
                            F32 (&sums)[kSquareSide][kSquareVectors]) {
  clear_square();
  add_to_square(left, right, depth,
                [](auto quarter, auto a, auto b) { add_bfloat16_tile_dots<quarter, a, b>(); });
  store_square(sums);
}
#else
struct Tiles {};

[[gnu::flatten]] inline void multiply_square(Operand left, Operand right, size_t depth,
                                             F32 (&sums)[kSquareSide][kSquareVectors]) {
  constexpr size_t kRows = 8;
  for (size_t row = 0; row < kSquareSide; row += kRows) {
    F32 tile[kRows][kSquareVectors]{};
    for (size_t k = 0; k < depth; k += 4) {
      const U32 columns[] = {load_bits<U32>(right.at(k / 4, 0)),
                             load_bits<U32>(right.at(k / 4, kVectorBytes))};
      unroll<kRows>([&](auto i) {
        const U32 pair = U32{} + load_bits<uint32_t>(left.at(row + i, k));
        unroll<kSquareVectors>([&](auto v) { tile[i][v] = add_bfloat16_dots(tile[i][v], pair, columns[v]); });
      });
    }
    unroll<kRows>([&](auto i) { unroll<kSquareVectors>([&](auto v) { sums[row + i][v] = tile[i][v]; }); });
  }
}
#endif

/// Words of a right operand.
inline U16 bfloat16_pairs(F32 first, F32 second) {
  const U16 apart = to_bfloat16(first, second);
  return shuffle(apart, apart, [](size_t i) { return i % 2 * kLanes + i / 2; });
}

/// Pads with zeros to whole squares.
inline void round_to_bfloat16(std::span<const float> values, BFloat16* target) {
  for (size_t i = 0; i < values.size(); i += kSquareSide) {
    const auto part = [&](size_t first) {
      if (first + kLanes <= values.size()) return load(&values[first]);
      return first < values.size() ? load(&values[first], values.size() - first) : F32{};
    };
    store_bits(target + i, to_bfloat16(part(i), part(i + kLanes)));
  }
}

/// Covers `y` with calls to `body(first_token, first_row, outputs)`, each of at most a square.
template <class Body>
void for_each_square(Floats y, const Body& body) {
  [[maybe_unused]] const Tiles tiles;
  for (size_t token = 0; token < y.rows; token += kSquareSide) {
    for (size_t row = 0; row < y.columns; row += kSquareSide)
      body(
          token, row,
          y.block(token, row, std::min(kSquareSide, y.rows - token), std::min(kSquareSide, y.columns - row)));
  }
}

/// y = x Wᵀ + bias. Each `kSquareSide` rows of W are one right operand, as deep as `x` is wide.
inline void multiply_pairs(const BFloat16* pairs, const float* bias, MatrixView<const BFloat16> x, Floats y) {
  for_each_square(y, [&](size_t first_token, size_t first_row, const Floats& outputs) {
    F32 sums[kSquareSide][kSquareVectors];
    multiply_square({x.row(first_token).data(), x.stride * sizeof(BFloat16)},
                    {pairs + first_row * x.columns, sizeof sums[0]}, x.columns * sizeof(BFloat16), sums);
    for_each_vector(outputs.columns, [&](size_t i, auto lanes) {
      const F32 addend = load(bias + first_row + i, lanes);
      for (size_t token = 0; token < outputs.rows; ++token)
        store(&outputs.row(token)[i], sums[token][i / kLanes] + addend, lanes);
    });
  });
}

}  // namespace bitfold::BITFOLD_ISA
