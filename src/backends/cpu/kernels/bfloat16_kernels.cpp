#include "backends/cpu/kernels/bfloat16_kernels.h"

#include "backends/cpu/kernels/square.h"
#include "base/arithmetic.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// Two neighbouring weights move as one word. Rows past the last repeat it; their results are never stored.
[[gnu::flatten]] void transpose_pairs(const DenseRows& weights, BFloat16* pairs) {
  const size_t depth = round_up(weights.columns, kSquareSide);
  for (size_t first = 0; first < round_up(weights.rows, kSquareSide); first += kLanes) {
    BFloat16* target = pairs + first / kSquareSide * kSquareSide * depth + first % kSquareSide * 2;
    for (size_t k = 0; k < depth; k += kSquareSide) {
      F32 words[kLanes];
      unroll<kLanes>([&](auto i) {
        const std::byte* source =
            weights.data + (std::min(first + i, weights.rows - 1) * weights.columns + k) * sizeof(BFloat16);
        std::byte padded[kVectorBytes]{};
        const bool is_whole = k + kSquareSide <= weights.columns;
        if (!is_whole) std::memcpy(padded, source, (weights.columns - k) * sizeof(BFloat16));
        words[i] = load_bits<F32>(is_whole ? source : padded);
      });
      transpose(words);
      unroll<kLanes>([&](auto i) { store_bits(target + (k + 2 * i) * kSquareSide, words[i]); });
    }
  }
}

void multiply(const DenseRows& weights, const float* bias, MatrixView<const BFloat16> x, Floats y,
              BFloat16* scratch) {
  transpose_pairs(weights, scratch);
  multiply_pairs(scratch, bias, x, y);
}

}  // namespace

const Bfloat16Kernels bfloat16_kernels = {round_to_bfloat16, multiply};

}  // namespace bitfold::BITFOLD_ISA
