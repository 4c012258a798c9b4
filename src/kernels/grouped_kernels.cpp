#include "kernels/grouped_kernels.h"

#include "kernels/float_tile.h"
#include "kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// With 32 registers, a tile this size keeps both its integer and its float sums in them.
constexpr size_t kBatchTileTokens = kPairsBytes ? SmallByteDot::kTokens : kAccumulators / 2 / kTileVectors;

/// Returns the block's scale, and adds its rounded values to `sums`.
float round_block(const float* block, int8_t* codes, F32& sums) {
  constexpr size_t kVectors = kBlockColumns / kLanes;
  constexpr float kLargestCode = 127;
  // Compared as integers, magnitudes keep their order, and a NaN comes out on top.
  I32 peaks = as<I32>(splat(kLargestCode * std::numeric_limits<float>::min()));
  unroll<kVectors>([&](auto v) { peaks = max(as<I32>(abs(load(block + v * kLanes))), peaks); });
  const float scale = as<float>(max_of_lanes(peaks)) * (1 / kLargestCode);
  const float factor = 1 / scale;
  I32 code_sums{};
  unroll<kVectors>([&](auto v) {
    const I32 rounded = round_to_int(clamp(load(block + v * kLanes) * factor, -kLargestCode, kLargestCode));
    store(codes + v * kLanes, rounded);
    code_sums += rounded;
  });
  sums = mul_add(to_float(code_sums), splat(scale), sums);
  return scale;
}

[[gnu::flatten]] void round(const float* token, const Grouping& grouping, uint8_t* rounded) {
  const size_t width = grouping.group_columns;
  auto* codes = reinterpret_cast<int8_t*>(rounded);
  auto* factors = reinterpret_cast<float*>(rounded + grouping.padded_columns());
  for (size_t group = 0; group < grouping.groups; ++group, token += width) {
    F32 sums{};
    size_t first = 0;
    for (; first + kBlockColumns <= width; first += kBlockColumns, codes += kBlockColumns) {
      *factors++ = round_block(token + first, codes, sums);
    }
    if (first < width) {
      float padded[kBlockColumns]{};
      std::memcpy(padded, token + first, (width - first) * sizeof(float));
      *factors++ = round_block(padded, codes, sums);
      codes += kBlockColumns;
    }
    *factors++ = sum_of_lanes(sums);
  }
}

/// `factors` are those of the tile's first panel, and `x` is its first token.
template <size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] void sum_tile(F32 (&totals)[Tokens][Source::kVectors], Source source,
                                              const Grouping& grouping, const uint8_t* lines,
                                              const float* factors, const uint8_t* x, size_t x_stride) {
  constexpr size_t kVectors = Source::kVectors;
  const uint8_t* x_factors = x + grouping.padded_columns();
  const auto factors_of = [&](size_t v, size_t offset) {
    return load(factors + v / kPanelVectors * grouping.panel_factors() + v % kPanelVectors * kLanes + offset);
  };
  // Calls `body(token, v, the token's next factor)`.
  const auto with_next_factors = [&](const auto& body) {
    unroll<Tokens>([&](auto token) {
      const F32 factor = splat(load_bits<float>(x_factors + token * x_stride));
      unroll<kVectors>([&](auto v) { body(token, v, factor); });
    });
    x_factors += sizeof(float);
  };

  unroll<Tokens>([&](auto token) { unroll<kVectors>([&](auto v) { totals[token][v] = F32{}; }); });
  for (size_t group = 0; group < grouping.groups; ++group, factors += 2 * kPanelRows) {
    F32 dots[Tokens][kVectors]{};
    for (size_t first = 0; first < grouping.padded_group(); first += kBlockColumns) {
      SmallByteDot::Sum sums[Tokens][kVectors]{};
      add_steps<SmallByteDot, kBlockColumns / kStepBytes>(sums, source, lines, x, x_stride);
      with_next_factors([&](auto token, auto v, F32 scale) {
        dots[token][v] =
            mul_add(to_float(as<I32>(SmallByteDot::widen(sums[token][v]))), scale, dots[token][v]);
      });
    }
    with_next_factors([&](auto token, auto v, F32 sum) {
      F32& total = totals[token][v];
      total = mul_add(dots[token][v], factors_of(v, 0), mul_add(-factors_of(v, kPanelRows), sum, total));
    });
  }
}

template <size_t Vectors>
[[gnu::noinline]] void add_bias_and_store(const F32 (*totals)[Vectors], const float* bias, const Floats& y) {
  for_each_vector(y.columns, [&](size_t i, auto lanes) {
    for (size_t token = 0; token < y.rows; ++token) {
      store(&y.row(token)[i], totals[token][i / kLanes] + load(bias + i), lanes);
    }
  });
}

/// `tile_at(first_row)` gives a tile's lines and its factors.
template <size_t MaxTokens, class Source, class TileAt>
void multiply_tiles(Source source, const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y,
                    const TileAt& tile_at) {
  for_each_output_tile<MaxTokens, Source::kVectors>(
      y, [&](size_t first_token, auto tokens, size_t first_row, const Floats& outputs) {
        __builtin_prefetch(weights.bias + first_row);
        const auto [lines, factors] = tile_at(first_row);
        F32 totals[tokens][Source::kVectors];
        sum_tile(totals, source, weights.grouping, lines, factors, x.row(first_token).data(), x.stride);
        add_bias_and_store(totals, weights.bias + first_row, outputs);
      });
}

/// Returns the panel's lines.
const uint8_t* widen_factors(const GroupedPanels& weights, size_t panel, float* factors) {
  const auto* start = reinterpret_cast<const std::byte*>(weights.data + panel * weights.panel_bytes);
  const size_t count = weights.grouping.panel_factors();
  return with_element_type(weights.factor_type, start, [&](const auto* stored) {
    for (size_t i = 0; i < count; i += kLanes) {
      prefetch_stream(stored + i);
      store(factors + i, load(stored + i));
    }
    return reinterpret_cast<const uint8_t*>(stored + count);
  });
}

template <Coding kCoding>
void multiply_coded(const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y, float* factors,
                    uint8_t* unpacked) {
  const Packed<kCoding, SmallByteDot> source;
  const Grouping& grouping = weights.grouping;
  if (y.rows <= kStreamingTokens) {
    return multiply_tiles<kStreamingTileTokens>(source, weights, x, y, [&](size_t row) {
      return std::pair(widen_factors(weights, row / kPanelRows, factors), factors);
    });
  }
  for (size_t panel = 0; panel * kPanelRows < weights.rows; ++panel) {
    const uint8_t* lines = widen_factors(weights, panel, factors + panel * grouping.panel_factors());
    unpack_panel(source, lines, panel, grouping.padded_columns() / kStepBytes, unpacked);
  }
  multiply_tiles<kBatchTileTokens>(Unpacked{}, weights, x, y, [&](size_t row) {
    return std::pair(unpacked + row * grouping.padded_columns(),
                     factors + row / kPanelRows * grouping.panel_factors());
  });
}

void multiply(const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y, float* factors,
              uint8_t* unpacked) {
  const Coding coding = weights.grouping.coding;
  if constexpr (!kPairsBytes) {
    if (coding == Coding::Bytes) return multiply_coded<Coding::Bytes>(weights, x, y, factors, unpacked);
  }
  if (coding == Coding::Nibbles) return multiply_coded<Coding::Nibbles>(weights, x, y, factors, unpacked);
  multiply_coded<Coding::Crumbs>(weights, x, y, factors, unpacked);
}

}  // namespace

const GroupedKernels grouped_kernels = {round, multiply};

}  // namespace bitfold::BITFOLD_ISA
