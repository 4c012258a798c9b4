// The grouped product for a few tokens, which is bound by memory. Factors and codes are decoded in registers
// as they arrive, so that reading never pauses. A token's operations are those of grouped_batch.cpp, in the
// same order, so that its sums do not depend on its company.
#include <bit>

#include "backends/cpu/kernels/grouped_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// `x` is the first token's first block of the stretch, and its next is `x_stride` blocks on.
template <class D, bool kIsWide, size_t Tokens, size_t kBlock, class Source>
[[gnu::flatten, gnu::noinline]] void add_stretch(F32 (&results)[Tokens][kPanelVectors], Source source,
                                                 const Grouping& grouping, const Stretch& stretch,
                                                 const RoundedBlock<kBlock>* x, size_t x_stride) {
  const Factors layout = grouping.factors;
  const size_t group_blocks = grouping.padded_group() / kBlock;
  F32 totals[Tokens][kPanelVectors];
  for_each_sum(totals, [&](auto token, auto v) { totals[token][v] = results[token][v]; });
  const auto add_group = [&](const uint8_t*& stored, [[maybe_unused]] auto first_step,
                             const GroupFactors<kPanelVectors>& factors) __attribute__((always_inline)) {
    const auto take_shifts = [&](const RoundedBlock<kBlock>* last) __attribute__((always_inline)) {
      unroll<kPanelVectors>([&](auto v) {
        const F32 shifts = layout.zero != 0 ? factors.shifts(v, layout) : factors.mins[v];
        unroll<Tokens>([&](auto token) {
          totals[token][v] = mul_add(-shifts, splat(last[token].sum), totals[token][v]);
        });
      });
    };
    if constexpr (kIsWide) {
      F32 sums[Tokens][kPanelVectors]{};
      for (size_t block = 0; block < group_blocks; ++block, x += x_stride) {
        dot_block<D, Tokens, false>(source, stored, x, [&](auto token, auto v, F32 dots) {
          sums[token][v] = mul_add(dots, splat(x[token].scale), sums[token][v]);
        });
      }
      take_shifts(x - x_stride);
      for_each_sum(totals, [&](auto token, auto v) {
        totals[token][v] = mul_add(sums[token][v], factors.scales[v], totals[token][v]);
      });
    } else {
      dot_block<D, Tokens, true, first_step>(source, stored, x, [&](auto token, auto v, F32 dots) {
        totals[token][v] = mul_add(dots, factors.scales[v] * x[token].scale, totals[token][v]);
      });
      if (layout.has_mins) take_shifts(x);
      x += x_stride;
    }
  };
  for_each_group<kBlock>(layout, stretch, add_group);
  for_each_sum(totals, [&](auto token, auto v) { results[token][v] = totals[token][v]; });
}

/// Adds what `add_stretch` left out of one token.
template <class D, class Source>
[[gnu::flatten, gnu::noinline]] void add_outliers(F32 (&totals)[kPanelVectors], Source source,
                                                  const Grouping& grouping, const Stretch& stretch,
                                                  std::span<const Outlier> outliers) {
  const Factors layout = grouping.factors;
  const size_t run_bytes = grouping.run_bytes();
  const uint8_t* upcoming = stretch.end;
  for (const auto [group, column, value] : outliers) {
    const size_t run = group >> std::countr_zero(layout.run_groups);
    if (run - stretch.first_run >= stretch.runs) continue;
    // About what memory delivers in an outlier's time.
    for (size_t line = 0; line < 3; ++line, upcoming += kLineBytes) prefetch_stream(upcoming);
    const auto factors = RunFactors(layout, stretch.stored + (run - stretch.first_run) * run_bytes)
                             .of_group(group & (layout.run_groups - 1));
    const size_t step = column / kStepBytes;
    const uint8_t* unit = stretch.stored + ((run + 1) * layout.bytes() + bytes_of_steps<Source>(step) -
                                            stretch.first_run * run_bytes);
    unroll<kPanelVectors>([&](auto v) {
      const F32 bytes =
          bytes_of_column<D>(source.operand(unit + v * kVectorBytes, step % Source::kSteps), column);
      const F32 weights = layout.has_mins ? mul_add(bytes, factors.scales[v], -factors.shifts(v, layout))
                                          : (bytes - static_cast<float>(layout.zero)) * factors.scales[v];
      totals[v] = mul_add(weights, splat(value), totals[v]);
    });
  }
}

}  // namespace

void stream_grouped(const GroupedPanels& weights, const RoundedTokens& x, Floats y) {
  const Grouping& grouping = weights.grouping;
  const size_t run_blocks = grouping.blocks() / grouping.runs();
  with_source(weights, [&]<class D>(auto source, D /*dot*/, auto block) {
    const auto* blocks = x.first_block<block>(0, grouping);
    for (size_t first_row = 0; first_row < y.columns; first_row += kPanelRows) {
      __builtin_prefetch(weights.bias + first_row);
      for (size_t token = 0; token < y.rows; ++token)
        __builtin_prefetch(&y.row(token)[first_row], /*for writing*/ 1);
      for_each_tile<kStreamingTileTokens>(y.rows, [&](size_t first, auto tokens) {
        F32 totals[tokens][kPanelVectors]{};
        F32 of_outliers[tokens][kPanelVectors]{};
        constexpr bool kMayBeWide = block == kBlockColumns;
        const auto add = grouping.group_columns > block
                             ? &add_stretch<D, kMayBeWide, tokens, block, decltype(source)>
                             : &add_stretch<D, false, tokens, block, decltype(source)>;
        for_each_stretch(weights, first_row, [&](const Stretch& stretch) {
          add(totals, source, grouping, stretch,
              blocks + stretch.first_run * run_blocks * x.tile_tokens + first, x.tile_tokens);
          for (size_t i = 0; i < tokens; ++i)
            add_outliers<D>(of_outliers[i], source, grouping, stretch, x.outliers_of(first + i));
        });
        for_each_sum(totals, [&](auto token, auto v) { totals[token][v] += of_outliers[token][v]; });
        add_bias_and_store(totals, weights.bias + first_row,
                           y.block(first, first_row, tokens, std::min(kPanelRows, y.columns - first_row)));
      });
    }
  });
}

}  // namespace bitfold::BITFOLD_ISA
