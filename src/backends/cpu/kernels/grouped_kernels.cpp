#include "backends/cpu/kernels/grouped_kernels.h"

#include "backends/cpu/kernels/float_tile.h"
#include "backends/cpu/kernels/integer_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// With 32 registers, a tile this size keeps both its integer and its float sums in them.
template <class D>
constexpr size_t kBatchTileTokens = kPairsBytes ? D::kTokens : kAccumulators / 2 / kTileVectors;

constexpr float kLargestCode = 127;

/// Values beyond this are outliers. It is a multiple of the mean magnitude of the others, so that many
/// outliers cannot hide one another. Zeros round exactly, and do not count. NaN if there are no others.
float outlier_limit(std::span<const float> token) {
  constexpr float kTrimmedBeyond = 4;
  // A block's step is then at most an eighth of a typical value.
  constexpr float kOutlierBeyond = 16;
  const auto total_of = [&](const auto& term) {
    constexpr size_t kChains = 4;  // enough independent sums to hide the latency of an addition
    F32 sums[kChains]{};
    size_t first = 0;
    for (; first + kChains * kLanes <= token.size(); first += kChains * kLanes) {
      unroll<kChains>([&](auto chain) { sums[chain] += term(abs(load(&token[first + chain * kLanes]))); });
    }
    for_each_vector(token.size() - first,
                    [&](size_t i, auto lanes) { sums[0] += term(abs(load(&token[first + i], lanes))); });
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
  };
  const float cut = kTrimmedBeyond * total_of([](F32 all) { return all; }) / static_cast<float>(token.size());
  I32 kept{};
  const float kept_total = total_of([&](F32 magnitudes) {
    const F32 trimmed = magnitudes <= cut ? magnitudes : F32{};
    kept -= as<I32>(trimmed) > 0;
    return trimmed;
  });
  return kOutlierBeyond * kept_total / static_cast<float>(sum_of_lanes(kept));
}

/// Never so small that its step is subnormal.
template <size_t kBlock>
float peak_of_block(const float* block) {
  // Compared as integers, magnitudes keep their order, and a NaN comes out on top.
  I32 peaks = as<I32>(splat(kLargestCode * std::numeric_limits<float>::min()));
  unroll<kBlock / kLanes>([&](auto v) { peaks = max(as<I32>(abs(load(block + v * kLanes))), peaks); });
  return as<float>(max_of_lanes(peaks));
}

/// Returns the block's scale, and adds its rounded values to `sums`. If the peak is not finite, the scale
/// says so, and the codes mean nothing.
template <size_t kBlock>
float round_block(const float* block, float peak, int8_t* codes, F32& sums) {
  const float scale = peak * (1 / kLargestCode);
  const float factor = kLargestCode / peak;
  I32 code_sums{};
  unroll<kBlock / kLanes>([&](auto v) {
    const I32 rounded = round_to_int(load(block + v * kLanes) * factor);
    store(codes + v * kLanes, rounded);
    code_sums += rounded;
  });
  sums = mul_add(to_float(code_sums), splat(scale), sums);
  return scale;
}

/// Gives up, and returns false, if too many values are beyond `limit`.
template <size_t kBlock>
[[gnu::flatten]] bool round_within(float limit, const float* token, const Grouping& grouping,
                                   uint8_t* rounded) {
  const size_t width = grouping.group_columns;
  auto* codes = reinterpret_cast<int8_t*>(rounded);
  auto* factors = reinterpret_cast<float*>(rounded + grouping.padded_columns());
  auto* outliers = reinterpret_cast<Outlier*>(rounded + grouping.outliers_offset());
  uint32_t count = 0;
  for (uint32_t group = 0, column = 0; group < grouping.groups; ++group, token += width) {
    F32 sums{};
    for (size_t first = 0; first < width; first += kBlock, column += kBlock) {
      const float* block = token + first;
      float copy[kBlock];
      if (first + kBlock > width) {
        std::memset(copy, 0, sizeof copy);
        block = static_cast<float*>(std::memcpy(copy, block, (width - first) * sizeof(float)));
      }
      float peak = peak_of_block<kBlock>(block);
      if (peak > limit) {
        for (uint32_t i = 0; i < kBlock; ++i) {
          if (__builtin_fabsf(block[i]) <= limit) continue;
          if (count == grouping.max_outliers()) return false;
          outliers[count++] = {group, column + i, block[i]};
        }
        unroll<kBlock / kLanes>([&](auto v) {
          const F32 values = load(block + v * kLanes);
          store(copy + v * kLanes, abs(values) <= limit ? values : F32{});
        });
        block = copy;
        peak = peak_of_block<kBlock>(block);
      }
      *factors++ = round_block<kBlock>(block, peak, codes + column, sums);
    }
    *factors++ = sum_of_lanes(sums);
  }
  store_bits(rounded + grouping.outlier_count_offset(), count);
  return true;
}

[[gnu::flatten]] void round(const float* token, const Grouping& grouping, uint8_t* rounded) {
  float limit = outlier_limit({token, grouping.groups * grouping.group_columns});
  const auto attempt =
      grouping.block_columns == kBlockColumns ? round_within<kBlockColumns> : round_within<kBlockColumns / 2>;
  while (!attempt(limit, token, grouping, rounded)) limit *= 2;
}

/// Vector `v` of a tile's rows, `offset` floats into their panels' factors.
F32 load_factors(const float* factors, const Grouping& grouping, size_t v, size_t offset) {
  return load(factors + v / kPanelVectors * grouping.panel_factors() + v % kPanelVectors * kLanes + offset);
}

/// `factors` are those of the tile's first panel, and `x` is its first token.
template <class D, size_t kBlock, size_t Tokens, class Source>
[[gnu::flatten, gnu::noinline]] void sum_tile(F32 (&totals)[Tokens][Source::kVectors], Source source,
                                              const Grouping& grouping, const uint8_t* lines,
                                              const float* factors, const uint8_t* x, size_t x_stride) {
  constexpr size_t kVectors = Source::kVectors;
  const uint8_t* x_factors = x + grouping.padded_columns();
  const auto factors_of = [&](size_t v, size_t offset) { return load_factors(factors, grouping, v, offset); };
  // Calls `body(token, v, the token's next factor)`.
  const auto with_next_factors = [&](const auto& body) {
    unroll<Tokens>([&](auto token) {
      const F32 factor = splat(load_bits<float>(x_factors + token * x_stride));
      unroll<kVectors>([&](auto v) { body(token, v, factor); });
    });
    x_factors += sizeof(float);
  };

  unroll<Tokens>([&](auto token) { unroll<kVectors>([&](auto v) { totals[token][v] = F32{}; }); });
  const auto add_group = [&](auto first_step, size_t columns) __attribute__((always_inline)) {
    F32 dots[Tokens][kVectors]{};
    for (size_t first = 0; first < columns; first += kBlock) {
      typename D::Sum sums[Tokens][kVectors]{};
      add_steps<D, kBlock / kStepBytes, first_step>(sums, source, lines, x, x_stride);
      with_next_factors([&](auto token, auto v, F32 scale) {
        dots[token][v] = mul_add(to_float(as<I32>(D::widen(sums[token][v]))), scale, dots[token][v]);
      });
    }
    with_next_factors([&](auto token, auto v, F32 sum) {
      F32& total = totals[token][v];
      total = mul_add(dots[token][v], factors_of(v, 0), mul_add(-factors_of(v, kPanelRows), sum, total));
    });
    factors += 2 * kPanelRows;
  };
  for (size_t group = 0; group < grouping.groups; group += kBlockColumns / kBlock) {
    if constexpr (kBlock == kBlockColumns) {
      add_group(Constant<0>{}, grouping.padded_group());
    } else {  // two groups share a unit of lines
      add_group(Constant<0>{}, kBlock);
      add_group(Constant<kBlock / kStepBytes>{}, kBlock);
    }
  }
}

/// Adds what `sum_tile` left out. `x` is the tile's tokens.
template <class D, class Source>
[[gnu::flatten, gnu::noinline]] void add_outliers(F32 (*totals)[Source::kVectors], Source source,
                                                  Grouping grouping, const uint8_t* lines,
                                                  const float* factors, const MatrixView<const uint8_t>& x) {
  for (size_t token = 0; token < x.rows; ++token) {
    const uint8_t* rounded = x.row(token).data();
    const std::span outliers(reinterpret_cast<const Outlier*>(rounded + grouping.outliers_offset()),
                             load_bits<uint32_t>(rounded + grouping.outlier_count_offset()));
    for (const auto [group, column, value] : outliers) {
      const size_t step = column / kStepBytes;
      const uint8_t* line = lines + bytes_of_steps<Source>(step);
      const float* scales = factors + group * 2 * kPanelRows;
      // A dot with a lone 1 widens that column's codes, signed or not.
      const auto lone_one = as<U8>(U32{} + (1U << column % kStepBytes * 8));
      unroll<Source::kVectors>([&](auto v) {
        const U8 operand = source.operand(line + v * kVectorBytes, step % Source::kSteps);
        const F32 codes = to_float(as<I32>(D::widen(D::add(typename D::Sum{}, operand, lone_one))));
        const F32 weights = mul_add(codes, load_factors(scales, grouping, v, 0),
                                    -load_factors(scales, grouping, v, kPanelRows));
        totals[token][v] = mul_add(weights, splat(value), totals[token][v]);
      });
    }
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
template <class D, size_t kBlock, size_t MaxTokens, class Source, class TileAt>
void multiply_tiles(Source source, const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y,
                    const TileAt& tile_at) {
  for_each_output_tile<MaxTokens, Source::kVectors>(
      y, [&](size_t first_token, auto tokens, size_t first_row, const Floats& outputs) {
        __builtin_prefetch(weights.bias + first_row);
        const auto [lines, factors] = tile_at(first_row);
        F32 totals[tokens][Source::kVectors];
        sum_tile<D, kBlock>(totals, source, weights.grouping, lines, factors, x.row(first_token).data(),
                            x.stride);
        add_outliers<D>(totals, source, weights.grouping, lines, factors, x.slice_rows(first_token, tokens));
        add_bias_and_store(totals, weights.bias + first_row, outputs);
      });
}

/// Field `index` of each row, for vector `v` of a panel.
F32 load_multipliers(const uint8_t* lines, size_t bits, size_t index, size_t v) {
  const auto words = load_bits<U32>(lines + index * bits / 32 * kLineBytes + v * kVectorBytes);
  const I32 fields = as<I32>(words << (32 - bits - index * bits % 32)) >> (32 - bits);
  return to_float(fields & (bits == 8 ? -1 : 15));
}

template <bool kHasMins, bool kHasMultipliers, class T>
[[gnu::flatten]] void widen_runs(const Factors& layout, size_t groups, const T* stored, float* factors) {
  const auto* multipliers = reinterpret_cast<const uint8_t*>(stored) + layout.float_bytes(groups);
  constexpr size_t kPerGroup = kHasMins ? 2 : 1;
  const size_t bits = layout.multiplier_bits;
  const F32 zero = splat(layout.zero);
  const F32 unit = splat(layout.unit);
  for (size_t first = 0; first < groups; first += layout.run_groups, stored += kPerGroup * kPanelRows) {
    prefetch_stream(stored);
    unroll<kPanelVectors>([&](auto v) {
      const F32 run_scale = load(stored + v * kLanes) * unit;
      const F32 run_min = kHasMins ? load(stored + kPanelRows + v * kLanes) : F32{};
      const size_t end = first + (kHasMultipliers ? layout.run_groups : 1);
      for (size_t group = first; group < end; ++group) {
        F32 scale = run_scale;
        F32 min = run_min;
        if constexpr (kHasMultipliers) {
          if (v == 0) prefetch_stream(multipliers + kPerGroup * group * bits / 32 * kLineBytes);
          scale *= load_multipliers(multipliers, bits, kPerGroup * group, v);
          if constexpr (kHasMins) min *= load_multipliers(multipliers, bits, 2 * group + 1, v);
        }
        store(factors + group * 2 * kPanelRows + v * kLanes, scale);
        store(factors + (group * 2 + 1) * kPanelRows + v * kLanes, mul_add(scale, zero, min));
      }
    });
  }
}

/// Returns the panel's lines.
const uint8_t* widen_factors(const GroupedPanels& weights, size_t panel, float* factors) {
  const uint8_t* start = weights.data + panel * weights.panel_bytes;
  const Factors layout = weights.factors;
  const size_t groups = weights.grouping.groups;
  with_element_type(layout.type, reinterpret_cast<const std::byte*>(start), [&](const auto* stored) {
    unroll<4>([&](auto kind) {
      if (kind != (layout.has_mins ? 2U : 0U) + (layout.multiplier_bits > 0 ? 1U : 0U)) return;
      widen_runs<kind / 2 == 1, kind % 2 == 1>(layout, groups, stored, factors);
    });
  });
  return start + layout.bytes(groups);
}

template <Coding kCoding, size_t kBlock>
void multiply_coded(const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y, float* factors,
                    uint8_t* unpacked) {
  using D = std::conditional_t<has_table(kCoding) || code_bits(kCoding) == 8, WholeByteDot,
                               std::conditional_t<code_bits(kCoding) <= 4, SmallByteDot, ByteDot>>;
  Packed<kCoding, D> source;
  if constexpr (has_table(kCoding)) source.load_tables(weights.table);
  const Grouping& grouping = weights.grouping;
  if (y.rows <= kStreamingTokens) {
    return multiply_tiles<D, kBlock, kStreamingTileTokens>(source, weights, x, y, [&](size_t row) {
      return std::pair(widen_factors(weights, row / kPanelRows, factors), factors);
    });
  }
  for (size_t panel = 0; panel * kPanelRows < weights.rows; ++panel) {
    const uint8_t* lines = widen_factors(weights, panel, factors + panel * grouping.panel_factors());
    unpack_panel(source, lines, panel, grouping.padded_columns() / kStepBytes, unpacked);
  }
  multiply_tiles<D, kBlock, kBatchTileTokens<D>>(Unpacked{}, weights, x, y, [&](size_t row) {
    return std::pair(unpacked + row * grouping.padded_columns(),
                     factors + row / kPanelRows * grouping.panel_factors());
  });
}

void multiply(const GroupedPanels& weights, MatrixView<const uint8_t> x, Floats y, float* factors,
              uint8_t* unpacked) {
  constexpr std::array kCodings = {Coding::Plain2, Coding::Plain3, Coding::Plain4, Coding::Plain5,
                                   Coding::Plain6, Coding::Plain8, Coding::Table4};
  unroll<kCodings.size()>([&](auto index) {
    constexpr Coding kCoding = kCodings[index];
    if (weights.grouping.coding != kCoding) return;
    if constexpr (has_half_blocks(kCoding)) {
      if (weights.grouping.block_columns < kBlockColumns)
        return multiply_coded<kCoding, kBlockColumns / 2>(weights, x, y, factors, unpacked);
    }
    multiply_coded<kCoding, kBlockColumns>(weights, x, y, factors, unpacked);
  });
}

}  // namespace

const GroupedKernels grouped_kernels = {round, multiply};

}  // namespace bitfold::BITFOLD_ISA
