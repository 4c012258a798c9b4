// The grouped product for a batch, which is bound by the multiplier. Besides its eight dots, a block costs it
// two operations for the scales and one for a min, or only one in all where groups are wide.
//
// A tile of rows is unpacked group by group: the scales, any mins, and then an operand for each step.
#include "backends/cpu/kernels/grouped_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// With 32 registers, a tile this size keeps both its integer and its float sums in them.
template <class D>
constexpr size_t kBatchTileTokens =
    kAccumulators < 16 || kZipsSteps<D> ? D::kTokens : kAccumulators / 2 / kTileVectors;

/// Where there are mins, the zero goes into them. Returns the place of the next stretch.
template <class D, size_t kBlock, class Source>
[[gnu::flatten, gnu::noinline]] uint8_t* unpack_stretch(Source source, const Grouping& grouping,
                                                        const Stretch& stretch, uint8_t* target) {
  const Factors layout = grouping.factors;
  const size_t group_blocks = kBlock == kBlockColumns ? grouping.padded_group() / kBlock : 1;
  const auto put = [&](const auto& vector_at) {
    unroll<kPanelVectors>([&](auto v) { store_bits(target + v * kVectorBytes, vector_at(v)); });
    target += kTileStepBytes;
  };
  for_each_group<kBlock>(
      layout, stretch,
      [&](const uint8_t*& stored, auto first_step, const GroupFactors<kPanelVectors>& factors) {
        put([&](size_t v) { return factors.scales[v]; });
        if (layout.has_mins) put([&](size_t v) { return factors.shifts(v, layout); });
        for (size_t block = 0; block < group_blocks; ++block) {
          unroll<kBlock / kStepBytes>([&](auto step) {
            constexpr size_t kStepOfUnit = (first_step + step) % Source::kSteps;
            if constexpr (kStepOfUnit == 0) prefetch_unit<Source>(stored);
            put([&](size_t v) { return source.operand(stored + v * kVectorBytes, kStepOfUnit); });
            if constexpr (step % 2 == 1) zip_steps<D>(target - 2 * kTileStepBytes);
            if constexpr (kStepOfUnit + 1 == Source::kSteps) stored += bytes_of_steps<Source>(Source::kSteps);
          });
        }
      });
  return target;
}

F32 factors_at(const uint8_t* group, size_t v) { return load_bits<F32>(group + v * kVectorBytes); }

/// For groups of one block. `x` is the first token's first block.
template <class D, bool kHasMins, size_t Tokens, size_t kBlock>
[[gnu::flatten, gnu::noinline]] void sum_narrow_groups(F32 (&results)[Tokens][kTileVectors], size_t groups,
                                                       const uint8_t* tile, const RoundedBlock<kBlock>* x) {
  F32 totals[Tokens][kTileVectors]{};
  for (size_t group = 0; group < groups; ++group, x += kBatchTileTokens<D>) {
    const uint8_t* const scales = tile;
    tile += (kHasMins ? 2 : 1) * kTileStepBytes;
    dot_block<D, Tokens, !kHasMins>(Unpacked{}, tile, x, [&](auto token, auto v, F32 dots) {
      F32& total = totals[token][v];
      total = mul_add(dots, factors_at(scales, v) * x[token].scale, total);
      if constexpr (kHasMins)
        total = mul_add(-factors_at(scales + kTileStepBytes, v), splat(x[token].sum), total);
    });
  }
  for_each_sum(totals, [&](auto token, auto v) { results[token][v] = totals[token][v]; });
}

template <class D, size_t Tokens>
[[gnu::flatten, gnu::noinline]] void sum_wide_groups(F32 (&totals)[Tokens][kTileVectors],
                                                     const Grouping& grouping, const uint8_t* tile,
                                                     const RoundedBlock<kBlockColumns>* x) {
  const Factors layout = grouping.factors;
  const size_t group_blocks = grouping.padded_group() / kBlockColumns;
  for_each_sum(totals, [&](auto token, auto v) { totals[token][v] = F32{}; });
  for (size_t group = 0; group < grouping.groups; ++group) {
    const uint8_t* const scales = tile;
    tile += layout.per_group() * kTileStepBytes;
    F32 sums[Tokens][kTileVectors]{};
    for (size_t block = 0; block < group_blocks; ++block, x += kBatchTileTokens<D>) {
      dot_block<D, Tokens, false>(Unpacked{}, tile, x, [&](auto token, auto v, F32 dots) {
        sums[token][v] = mul_add(dots, splat(x[token].scale), sums[token][v]);
      });
    }
    F32 shifts[kTileVectors];
    unroll<kTileVectors>([&](auto v) {
      shifts[v] = layout.has_mins ? factors_at(scales + kTileStepBytes, v)
                                  : factors_at(scales, v) * static_cast<float>(layout.zero);
    });
    for_each_sum(totals, [&](auto token, auto v) {
      const F32 shifted = mul_add(-shifts[v], splat((x - kBatchTileTokens<D>)[token].sum), totals[token][v]);
      totals[token][v] = mul_add(sums[token][v], factors_at(scales, v), shifted);
    });
  }
}

/// Adds what the blocks left out of one token.
template <class D>
[[gnu::flatten]] void add_outliers(F32 (&results)[kTileVectors], const Factors& layout, const uint8_t* tile,
                                   size_t group_bytes, std::span<const Outlier> outliers) {
  const size_t factor_steps = layout.per_group();
  F32 totals[kTileVectors]{};
  for (const auto [group, column, value] : outliers) {
    const uint8_t* scales = tile + group * group_bytes;
    const size_t step = column / kStepBytes;
    const uint8_t* operands = tile + ((group + 1) * factor_steps + step) * kTileStepBytes;
    unroll<kTileVectors>([&](auto v) {
      const F32 bytes = bytes_of_column<D>(unzipped<D>(operands + v * kVectorBytes, step), column);
      const F32 weights = layout.has_mins
                              ? mul_add(bytes, factors_at(scales, v), -factors_at(scales + kTileStepBytes, v))
                              : (bytes - static_cast<float>(layout.zero)) * factors_at(scales, v);
      totals[v] = mul_add(weights, splat(value), totals[v]);
    });
  }
  unroll<kTileVectors>([&](auto v) { results[v] += totals[v]; });
}

template <class D, size_t kBlock>
[[gnu::noinline]] void multiply_unpacked(const GroupedPanels& weights, const uint8_t* unpacked,
                                         const RoundedTokens& x, Floats y) {
  const Grouping& grouping = weights.grouping;
  const size_t row_bytes = grouping.unpacked_row_bytes(1);
  const size_t group_bytes = kTileRows * row_bytes / grouping.groups;
  for_each_output_tile<kBatchTileTokens<D>, kTileVectors>(
      y, [&](size_t first_token, auto tokens, size_t first_row, const Floats& outputs) {
        const uint8_t* tile = unpacked + first_row * row_bytes;
        const auto* blocks = x.first_block<kBlock>(first_token, grouping);
        F32 totals[tokens][kTileVectors];
        if (grouping.group_columns > kBlock) {
          if constexpr (kBlock == kBlockColumns) sum_wide_groups<D>(totals, grouping, tile, blocks);
        } else if (grouping.factors.has_mins) {
          sum_narrow_groups<D, true>(totals, grouping.groups, tile, blocks);
        } else {
          sum_narrow_groups<D, false>(totals, grouping.groups, tile, blocks);
        }
        for (size_t i = 0; i < tokens; ++i)
          add_outliers<D>(totals[i], grouping.factors, tile, group_bytes, x.outliers_of(first_token + i));
        add_bias_and_store(totals, weights.bias + first_row, outputs);
      });
}

}  // namespace

size_t grouped_tile_tokens(const Grouping& grouping) {
  size_t tokens = 0;
  with_dot(grouping, [&]<class D>(auto /*source*/, D /*dot*/) { tokens = kBatchTileTokens<D>; });
  return tokens;
}

void unpack_grouped(const GroupedPanels& weights, uint8_t* target) {
  const size_t row_bytes = weights.grouping.unpacked_row_bytes(1);
  with_source(weights, [&]<class D>(auto source, D /*dot*/, auto block) {
    for (size_t row = 0; row < weights.rows; row += kPanelRows) {
      uint8_t* next = target + (row - row % kTileRows) * row_bytes + row % kTileRows * kStepBytes;
      for_each_stretch(weights, row, [&](const Stretch& stretch) {
        next = unpack_stretch<D, block>(source, weights.grouping, stretch, next);
      });
    }
  });
}

void multiply_grouped(const GroupedPanels& weights, const uint8_t* unpacked, const RoundedTokens& x,
                      Floats y) {
  with_source(weights, [&]<class D>(auto /*source*/, D /*dot*/, auto block) {
    multiply_unpacked<D, block>(weights, unpacked, x, y);
  });
}

}  // namespace bitfold::BITFOLD_ISA
