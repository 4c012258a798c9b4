// Rounds tokens for the grouped product, which is in grouped_stream.cpp and grouped_batch.cpp.
#include "backends/cpu/kernels/grouped_kernels.h"

#include "backends/cpu/kernels/grouped_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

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

template <size_t kBlock>
float peak_of_block(const float* block) {
  // Compared as integers, magnitudes keep their order, and a NaN comes out on top.
  I32 peaks{};
  unroll<kBlock / kLanes>([&](auto v) { peaks = max(as<I32>(abs(load(block + v * kLanes))), peaks); });
  return as<float>(max_of_lanes(peaks));
}

/// If the peak is not finite, the scale says so, and the codes mean nothing. Returns the sum of the codes.
template <size_t kBlock>
int32_t round_block(const float* values, float peak, RoundedBlock<kBlock>& block) {
  const bool vanishes =
      peak < kLargestCode * std::numeric_limits<float>::min();  // its step would be subnormal
  block.scale = vanishes ? 0 : peak * (1 / kLargestCode);
  const float factor = vanishes ? 0 : kLargestCode / peak;
  U32 sums{};
  unroll<kBlock / kLanes>([&](auto v) {
    const I32 codes = round_to_int(load(values + v * kLanes) * factor);
    store(block.codes + v * kLanes, codes);
    sums += as<U32>(codes);
  });
  return static_cast<int32_t>(sum_of_lanes(sums));
}

/// Gives up, and returns false, if too many values are beyond `limit`.
template <size_t kBlock>
[[gnu::flatten]] bool round_within(float limit, const float* token, const Grouping& grouping, size_t index,
                                   const RoundedTokens& rounded) {
  const size_t width = grouping.group_columns;
  const auto minus_zero = static_cast<uint32_t>(grouping.factors.has_mins ? 0 : -grouping.factors.zero);
  RoundedBlock<kBlock>* block = rounded.first_block<kBlock>(index, grouping);
  const std::span<Outlier> outliers = rounded.outliers.row(index);
  uint32_t count = 0;
  for (uint32_t group = 0, column = 0; group < grouping.groups; ++group, token += width) {
    float sum = 0;
    for (size_t first = 0; first < width; first += kBlock, column += kBlock, block += rounded.tile_tokens) {
      const float* values = token + first;
      float copy[kBlock];
      if (first + kBlock > width) {
        std::memset(copy, 0, sizeof copy);
        values = static_cast<float*>(std::memcpy(copy, values, (width - first) * sizeof(float)));
      }
      float peak = peak_of_block<kBlock>(values);
      if (peak > limit) {
        for (uint32_t i = 0; i < kBlock; ++i) {
          if (__builtin_fabsf(values[i]) <= limit) continue;
          if (count == outliers.size()) return false;
          outliers[count++] = {group, column + i, values[i]};
        }
        unroll<kBlock / kLanes>([&](auto v) {
          const F32 all = load(values + v * kLanes);
          store(copy + v * kLanes, abs(all) <= limit ? all : F32{});
        });
        values = copy;
        peak = peak_of_block<kBlock>(values);
      }
      const int32_t code_sum = round_block(values, peak, *block);
      block->offset = static_cast<int32_t>(minus_zero * static_cast<uint32_t>(code_sum));
      block->sum = sum += block->scale * static_cast<float>(code_sum);
    }
  }
  rounded.outlier_counts[index] = count;
  return true;
}

[[gnu::flatten]] void round(const float* values, const Grouping& grouping, size_t token,
                            const RoundedTokens& rounded) {
  float limit = outlier_limit({values, grouping.groups * grouping.group_columns});
  const auto attempt =
      grouping.block_columns == kBlockColumns ? round_within<kBlockColumns> : round_within<kBlockColumns / 2>;
  while (!attempt(limit, values, grouping, token, rounded)) limit *= 2;
}

}  // namespace

const GroupedKernels grouped_kernels = {round, stream_grouped, grouped_tile_tokens, unpack_grouped,
                                        multiply_grouped};

}  // namespace bitfold::BITFOLD_ISA
