// A centroid is consecutive outputs of one column, so it is loaded straight into the lanes of a sum or of a
// column. A large codebook misses the cache, so its speed is a matter of how many loads are in flight. A
// small one is bound by the count of instructions.
#include "backends/cpu/kernels/codebook_kernels.h"

#include "backends/cpu/kernels/codebook_run.h"
#include "backends/cpu/kernels/panel.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// Each half of the result has that lane of its own half.
template <size_t Lane>
F32 splat_in_halves(F32 values) {
  return shuffle(values, values, [](size_t lane) { return (lane & kLanes / 2) + Lane; });
}

/// How many rows from `row` on, up to `limit`, lie in one vector.
size_t rows_in_vector(const PackedBand& band, size_t row, size_t limit) {
  return std::min(limit, band.vector_len - row % band.vector_len);
}

constexpr size_t kChains = 4;  // enough independent sums to hide the latency of a multiply-add

/// A vector fills `Vectors` registers or, if `kPairs`, half of one.
template <size_t Tokens, size_t Vectors, bool kPairs, class Run>
[[gnu::always_inline]] inline void add_run(Run& run, ConstFloats x, F32 (*totals)[kChains][Vectors]) {
  // With a small codebook, unpacking hides behind the loads, if it leads by enough for its stores to land.
  constexpr size_t kLead = Run::kIsSmall ? 4 * kStreams : kRunColumns;
  constexpr size_t kStep = Run::kIsSmall ? kStreams : kChains;
  F32 sums[Tokens][kChains][Vectors];
  const auto copy_sums = [](const auto* source, auto* target) {  // after a memcpy, GCC leaves them in memory
    unroll<Tokens * kChains * Vectors>([&](auto i) {
      constexpr size_t kToken = i / Vectors / kChains;
      constexpr size_t kChain = i / Vectors % kChains;
      target[kToken][kChain][i % Vectors] = source[kToken][kChain][i % Vectors];
    });
  };
  copy_sums(totals, sums);
  run.unpack_to(std::min(kLead, x.columns));
  for (size_t first = 0; first < x.columns; first += kStep) {
    if (Run::kIsSmall && run.ready_columns() < x.columns) run.unpack_line();
    unroll<(kPairs ? kStep / 2 : kStep * Vectors)>([&](auto i) {
      constexpr size_t kLane = kPairs ? i % (kLanes / 2) : 0;
      const size_t column = first + (kPairs ? i / (kLanes / 2) * kLanes : i / Vectors);
      F32 weights;
      if constexpr (kPairs) {
        weights = run.paired_weights(column + kLane);
      } else {
        weights = run.weights(column, i % Vectors * kLanes);
      }
      unroll<Tokens>([&](auto token) {
        const float* inputs = &x.row(token)[column];
        F32& sum = sums[token][i / Vectors % kChains][i % Vectors];
        sum = mul_add(kPairs ? splat_in_halves<kLane>(load(inputs)) : splat(*inputs), weights, sum);
      });
    });
  }
  copy_sums(sums, totals);
}

/// `y` lies within one vector row, and within the lanes that `add_run` gives a vector.
template <class Run, size_t Vectors, bool kPairs = false>
[[gnu::flatten, gnu::noinline]] void add_vector_row(const PackedBand& band, size_t row, ConstFloats x,
                                                    Floats y) {
  F32 sums[kStreamingTokens][kChains][Vectors];
  std::memset(sums, 0, x.rows * sizeof sums[0]);
  Offsets offsets;
  for (size_t first = 0; first < band.columns; first += kRunColumns) {
    const size_t columns = std::min(kRunColumns, band.columns - first);
    Run run(band, row, first, offsets);
    for_each_tile<Vectors == 1 ? 3 : 1>(x.rows, [&](size_t token, auto tokens) {
      add_run<tokens, Vectors, kPairs>(run, x.block(token, first, tokens, columns), sums + token);
    });
  }
  for (size_t token = 0; token < x.rows; ++token) {
    float totals[Vectors * kLanes];
    const auto& chains = sums[token];
    unroll<Vectors>([&](auto v) {
      const F32 total = (chains[0][v] + chains[1][v]) + (chains[2][v] + chains[3][v]);
      store(totals + v * kLanes, kPairs ? total + swap_lanes<kLanes / 2>(total) : total);
    });
    for (size_t i = 0; i < y.columns; ++i) y.row(token)[i] += totals[i];
  }
}

void add_product(const PackedBand& band, size_t first_row, ConstFloats x, Floats y) {
  with_run_type(band, [&]<class Run>(std::type_identity<Run> /*type*/) {
    const auto add_narrow =
        band.vector_len <= kLanes / 2 ? add_vector_row<Run, 1, Run::kIsSmall> : add_vector_row<Run, 1>;
    for (size_t done = 0, rows = 0; done < y.columns; done += rows) {
      rows = rows_in_vector(band, first_row + done, std::min(y.columns - done, 2 * kLanes));
      const auto add = rows > kLanes ? add_vector_row<Run, 2> : add_narrow;
      add(band, first_row + done, x, y.slice_columns(done, rows));
    }
  });
}

/// Stores go in ascending order, so whatever one writes past its own rows is overwritten by the next.
[[gnu::flatten]] void decode_columns(const PackedBand& band, size_t first_row, size_t first_column,
                                     Floats block) {
  with_run_type(band, [&]<class Run>(std::type_identity<Run> /*type*/) {
    Offsets offsets;
    for (size_t done = 0; done < block.columns; done += rows_in_vector(band, first_row + done, kLanes)) {
      Run run(band, first_row + done, first_column, offsets);
      run.unpack_to(block.rows);
      for (size_t column = 0; column < block.rows; ++column)
        store(block.data + column * block.stride + done, run.weights(column, 0));
    }
  });
}

}  // namespace

const CodebookKernels codebook_kernels = {add_product, decode_columns};

}  // namespace bitfold::BITFOLD_ISA
