#include "kernels/grouped_kernels.h"

#include "kernels/float_tile.h"
#include "kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// Lane 0 gets the sum over the columns whose products share the first 16-bit sum of a row, and lane 2 the
/// rest.
template <size_t Distance = 1>
F32 sums_by_half(F32 values) {
  if constexpr (Distance >= kLanes) {
    return values;
  } else {
    return sums_by_half < Distance == 1 ? 4 : 2 * Distance > (values + swap_lanes<Distance>(values));
  }
}

/// Returns the block's scale, and adds the sum of its rounded values to `sum`.
///
/// Neither the positive codes nor the negative ones that meet in one 16-bit sum may add up to more than
/// `allowance`. That rarely binds before the largest value does.
float round_block(std::span<const float> block, float allowance, int8_t* codes, float& sum) {
  constexpr float kLargestCode = 127;
  F32 peaks{};
  F32 magnitudes{};
  F32 totals{};
  for_each_vector(block.size(), [&](size_t i, auto lanes) {
    const F32 values = load(&block[i], lanes);
    peaks = max(abs(values), peaks);
    magnitudes += abs(values);
    totals += values;
  });
  const F32 sides = (sums_by_half(magnitudes) + abs(sums_by_half(totals))) / 2;
  // A maximum written so that a NaN comes out as the scale.
  const float heaviest_side = (sides[0] + sides[2] + __builtin_fabsf(sides[0] - sides[2])) / 2;
  const float scale = std::max(heaviest_side / allowance, std::max(max_of_lanes(peaks) / kLargestCode,
                                                                   std::numeric_limits<float>::min()));
  const float factor = 1 / scale;
  I32 code_sums{};
  for_each_vector(block.size(), [&](size_t i, auto lanes) {
    const I32 rounded = round_to_int(clamp(load(&block[i], lanes) * factor, -kLargestCode, kLargestCode));
    store(codes + i, rounded, lanes);
    code_sums += rounded;
  });
  sum += scale * static_cast<float>(sum_of_lanes(code_sums));
  return scale;
}

[[gnu::flatten]] void round(const float* token, const Grouping& grouping, uint8_t* rounded) {
  const size_t block = grouping.block_columns();
  const size_t largest_weight = (size_t{1} << code_bits(grouping.coding)) - 1;
  // Rounding adds up to a half to each code.
  const size_t allowance = kPairsBytes ? INT16_MAX / largest_weight - block / 4 : INT32_MAX;
  auto* codes = reinterpret_cast<int8_t*>(rounded);
  auto* factors = reinterpret_cast<float*>(rounded + grouping.padded_columns());
  for (size_t group = 0; group < grouping.groups; ++group) {
    float sum = 0;
    for (size_t first = 0; first < grouping.group_columns; first += block) {
      *factors++ = round_block({token + first, std::min(block, grouping.group_columns - first)},
                               static_cast<float>(allowance), codes + first, sum);
    }
    *factors++ = sum;
    for (size_t i = grouping.group_columns; i < grouping.padded_group(); ++i) codes[i] = 0;
    token += grouping.group_columns;
    codes += grouping.padded_group();
  }
}

/// `factors` are those of the tile's first panel, and `x` is its first token.
template <size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] void sum_tile(F32 (&totals)[Tokens][Source::kVectors], Source source,
                                              const Grouping grouping, const uint8_t* lines,
                                              const float* factors, const uint8_t* x, size_t x_stride) {
  constexpr size_t kVectors = Source::kVectors;
  const uint8_t* x_factors = x + grouping.padded_columns();
  const auto factors_of = [&](size_t v, size_t offset) {
    return load(factors + v / kPanelVectors * grouping.panel_factors() + v % kPanelVectors * kLanes + offset);
  };
  // totals += term(token, v) * the token's next factor.
  const auto add_terms = [&](const auto& term) {
    unroll<Tokens>([&](auto token) {
      const F32 factor = splat(load_bits<float>(x_factors + token * x_stride));
      unroll<kVectors>([&](auto v) { totals[token][v] = mul_add(term(token, v), factor, totals[token][v]); });
    });
    x_factors += sizeof(float);
  };

  unroll<Tokens>([&](auto token) { unroll<kVectors>([&](auto v) { totals[token][v] = F32{}; }); });
  for (size_t group = 0; group < grouping.groups; ++group, factors += 2 * kPanelRows) {
    for (size_t first = 0; first < grouping.padded_group(); first += grouping.block_columns()) {
      const size_t steps = std::min(grouping.block_columns(), grouping.padded_group() - first) / kStepBytes;
      typename SmallByteDot::Sum sums[Tokens][kVectors]{};
      accumulate<SmallByteDot>(sums, source, lines, x, x_stride, steps);
      lines += bytes_of_steps<Source>(steps);
      x += steps * kStepBytes;
      add_terms([&](auto token, auto v) {
        return to_float(as<I32>(SmallByteDot::widen(sums[token][v]))) * factors_of(v, 0);
      });
    }
    add_terms([&](auto /*token*/, auto v) { return -factors_of(v, kPanelRows); });
  }
}

template <size_t Vectors>
[[gnu::noinline]] void add_bias_and_store(const F32 (*totals)[Vectors], const float* bias, Floats y) {
  for_each_vector(y.columns, [&](size_t i, auto lanes) {
    for (size_t token = 0; token < y.rows; ++token) {
      store(&y.row(token)[i], totals[token][i / kLanes] + load(bias + i), lanes);
    }
  });
}

template <size_t MaxTokens, class Source>
void multiply_tiles(Source source, const Grouping& grouping, const uint8_t* lines, const float* factors,
                    const float* bias, MatrixView<const uint8_t> x, Floats y) {
  constexpr size_t kRows = Source::kVectors * kLanes;
  const size_t tile_bytes = bytes_of_steps<Source>(grouping.padded_columns() / kStepBytes);
  for_each_output_tile<MaxTokens, Source::kVectors>(
      y, [&](size_t first_token, auto tokens, size_t first_row, Floats outputs) {
        __builtin_prefetch(bias + first_row);
        F32 totals[tokens][Source::kVectors];
        sum_tile(totals, source, grouping, lines + first_row / kRows * tile_bytes,
                 factors + first_row / kPanelRows * grouping.panel_factors(), x.row(first_token).data(),
                 x.stride);
        add_bias_and_store(totals, bias + first_row, outputs);
      });
}

/// Returns the panel's lines.
const uint8_t* widen_factors(const GroupedPanels& weights, size_t panel, float* factors) {
  const auto* start = reinterpret_cast<const std::byte*>(weights.data + panel * weights.panel_bytes);
  const size_t count = weights.grouping.panel_factors();
  return with_element_type(weights.factor_type, start, [&](const auto* stored) {
    for (size_t i = 0; i < count; i += kLanes) {
      __builtin_prefetch(stored + i + kPrefetchBytes / sizeof *stored);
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
    for (size_t row = 0; row < weights.rows; row += kPanelRows) {
      multiply_tiles<kStreamingTileTokens>(
          source, grouping, widen_factors(weights, row / kPanelRows, factors), factors, weights.bias + row, x,
          y.slice_columns(row, std::min(kPanelRows, weights.rows - row)));
    }
    return;
  }
  for (size_t panel = 0; panel * kPanelRows < weights.rows; ++panel) {
    const uint8_t* lines = widen_factors(weights, panel, factors + panel * grouping.panel_factors());
    unpack_panel(source, lines, panel, grouping.padded_columns() / kStepBytes, unpacked);
  }
  multiply_tiles<SmallByteDot::kTokens>(Unpacked{}, grouping, unpacked, factors, weights.bias, x, y);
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
