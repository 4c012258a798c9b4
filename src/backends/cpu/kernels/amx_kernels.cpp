#include "backends/cpu/kernels/amx_kernels.h"

#include "backends/cpu/kernels/integer_tile.h"
#include "backends/cpu/kernels/square.h"

namespace bitfold::amx {
namespace {

static_assert(kTileRows == kSquareSide, "an unpacked tile is a right operand as it is");

void multiply_bytes(const IntegerPanels& weights, const uint8_t* unpacked, const IntegerTokens& x, Floats y) {
  for_each_square(y, [&](size_t first_token, size_t first_row, const Floats& outputs) {
    U32 sums[kSquareSide][kSquareVectors];
    clear_square();
    add_bytes_to_square<Signs::Left>({x.operands.row(first_token).data(), x.operands.stride},
                                     {unpacked + first_row * weights.padded_columns, kTileStepBytes},
                                     round_up(weights.padded_columns, kVectorBytes));
    store_square(sums);
    scale_and_store(sums, weights, first_row, x, first_token, outputs);
  });
}

/// For one vector of a tile's rows. The layout is described in backends/cpu/kernels/grouped_batch.cpp.
[[gnu::flatten]] void decode_pairs(const Grouping& grouping, const uint8_t* unpacked, BFloat16* pairs) {
  const Factors factors = grouping.factors;
  for (size_t group = 0; group < grouping.groups; ++group) {
    const auto scales = load_bits<F32>(unpacked);
    const F32 shifts = factors.has_mins ? load_bits<F32>(unpacked + kTileStepBytes)
                                        : scales * static_cast<float>(factors.zero);
    unpacked += factors.per_group() * kTileStepBytes;
    for (size_t column = 0; column < grouping.group_columns;
         column += kStepBytes, unpacked += kTileStepBytes) {
      const auto bytes = load_bits<U32>(unpacked);
      const auto weights = [&](size_t i) {
        return mul_add(to_float(as<I32>(bytes >> 8 * i & 0xFF)), scales, -shifts);
      };
      for (size_t i = 0; i < kStepBytes; i += 2, pairs += 2 * kSquareSide)
        store_bits(pairs, bfloat16_pairs(weights(i), weights(i + 1)));
    }
  }
}

void multiply_grouped(const GroupedPanels& weights, const uint8_t* unpacked, MatrixView<const BFloat16> x,
                      Floats y, BFloat16* scratch) {
  for (size_t row = 0; row < weights.rows; row += kLanes) {
    const size_t in_tile = row % kTileRows;
    decode_pairs(weights.grouping,
                 unpacked + (row - in_tile) * weights.grouping.unpacked_row_bytes(1) + in_tile * kStepBytes,
                 scratch + (row - in_tile) * x.columns + 2 * in_tile);
  }
  multiply_pairs(scratch, weights.bias, x, y);
}

}  // namespace

const AmxKernels amx_kernels = {multiply_bytes, multiply_grouped, attend_in_squares, &words_in_squares};

}  // namespace bitfold::amx
