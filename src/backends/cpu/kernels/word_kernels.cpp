#include "backends/cpu/kernels/word_kernels.h"

#include "base/arithmetic.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

constexpr size_t kVectors = WordPanel::kVectors;
/// Rounding cannot take this past 32767.
constexpr float kLength = 32700;

/// `value_at` gives one position of the vectors from `first` on.
template <class ValueAt>
[[gnu::always_inline]] inline void pack_lanes(const ValueAt& value_at, size_t depth, size_t first,
                                              WordPanel& panel) {
  F32 squares = splat(1e-36F);
  for (size_t k = 0; k < depth; ++k) squares = mul_add(value_at(k), value_at(k), squares);
  F32 scales;
  for (size_t lane = 0; lane < kLanes; ++lane) scales[lane] = __builtin_sqrtf(squares[lane]) / kLength;
  store(panel.scales + first, scales);
  const F32 factors = 1 / scales;
  const auto word_at = [&](size_t k) {
    return k < depth ? as<U32>(round_to_int(value_at(k) * factors)) : U32{};
  };
  for (size_t k = 0; k < depth; k += 2)
    store_bits(panel.pairs[k / 2][first], (word_at(k) & 0xFFFF) | word_at(k + 1) << 16);
}

[[gnu::flatten]] void pack_columns(ConstFloats vectors, WordPanel& panel) {
  F32 values[WordPanel::kDepth];
  for (size_t first = 0; first < kVectors; first += kLanes) {
    const size_t lanes = vectors.columns - std::min(first, vectors.columns);
    for (size_t k = 0; k < vectors.rows; ++k) {
      const float* row = vectors.row(k).data();
      values[k] = lanes >= kLanes ? load(row + first) : lanes > 0 ? load(row + first, lanes) : F32{};
    }
    pack_lanes([&](size_t k) { return values[k]; }, vectors.rows, first, panel);
  }
}

[[gnu::flatten]] void pack_rows(ConstFloats vectors, WordPanel& panel) {
  F32 squares[WordPanel::kDepth / kLanes][kLanes];
  for (size_t first = 0; first < kVectors; first += kLanes) {
    for_each_vector(vectors.columns, [&](size_t k, auto lanes) {
      F32(&square)[kLanes] = squares[k / kLanes];
      unroll<kLanes>([&](auto i) {
        square[i] = first + i < vectors.rows ? load(&vectors.row(first + i)[k], lanes) : F32{};
      });
      transpose(square);
    });
    pack_lanes([&](size_t k) { return squares[k / kLanes][k % kLanes]; }, vectors.columns, first, panel);
  }
}

[[gnu::flatten, gnu::noinline]] void add_square(const WordPanel& a, const WordPanel& b, size_t depth,
                                                float* sums) {
  constexpr size_t kRows = kAccumulators >= 16 ? 8 : 4;
  for (size_t row = 0; row < kVectors; row += kRows) {
    for (size_t column = 0; column < kVectors; column += 2 * kLanes) {
      U32 dots[kRows][2]{};
      for (size_t k = 0; k < ceil_div(depth, 2); ++k) {
        const I16 columns[] = {load_bits<I16>(b.pairs[k][column]),
                               load_bits<I16>(b.pairs[k][column + kLanes])};
        unroll<kRows>([&](auto i) {
          const auto pair = as<I16>(load_bits<uint32_t>(a.pairs[k][row + i]) + U32{});
          unroll<2>([&](auto v) { dots[i][v] = pinned(add_pair_dots(dots[i][v], pair, columns[v])); });
        });
      }
      unroll<kRows>([&](auto i) {
        unroll<2>([&](auto v) {
          float* sum = sums + (row + i) * kVectors + column + v * kLanes;
          const F32 scales = a.scales[row + i] * load(b.scales + column + v * kLanes);
          store(sum, mul_add(to_float(as<I32>(dots[i][v])), scales, load(sum)));
        });
      });
    }
  }
}

void add_dots(const WordPanel& a, std::span<const WordPanel* const> others, size_t depth, float* sums) {
  for (size_t i = 0; i < others.size(); ++i) add_square(a, *others[i], depth, sums + i * kVectors * kVectors);
}

[[gnu::flatten]] void finish(const float* sums, ConstFloats addend, Floats y) {
  for (size_t row = 0; row < y.rows; ++row) {
    for_each_vector(y.columns, [&](size_t i, auto lanes) {
      store(&y.row(row)[i], load(sums + row * kVectors + i) + load(&addend.row(row)[i], lanes), lanes);
    });
  }
}

}  // namespace

const WordKernels word_kernels = {pack_columns, pack_rows, add_dots, finish};

}  // namespace bitfold::BITFOLD_ISA
