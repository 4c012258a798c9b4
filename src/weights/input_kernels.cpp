// The Hadamard transform runs its butterflies from the shortest stride to the longest, as OrbitQuant does.
// Strides shorter than a vector exchange lanes, and longer ones go three to a pass over memory.
#include "weights/input_kernels.h"

#include "weights/vector_codes.h"

namespace bitfold::BITFOLD_ISA {
namespace {

float norm(std::span<const float> x) {
  constexpr size_t kSums = 8;
  float sums[kSums]{};
  size_t i = 0;
  for (; i + kSums <= x.size(); i += kSums) {
#pragma omp simd
    for (size_t lane = 0; lane < kSums; ++lane) sums[lane] += x[i + lane] * x[i + lane];
  }
  float total = 0;
  for (const float sum : sums) total += sum;
  // Of what is left over, torch squares four at once if it can, and fuses the rest.
  for (const size_t end = x.size() / 4 * 4; i < end; ++i) total += x[i] * x[i];
  for (; i < x.size(); ++i) total = __builtin_fmaf(x[i], x[i], total);
  return __builtin_sqrtf(total);
}

[[gnu::flatten]] void gather(const float* x, const uint32_t* sources, const float* factors,
                             std::span<float> z) {
  for_each_vector(z.size(), [&](size_t i, auto lanes) {
    F32 values{};
    for (size_t lane = 0; lane < lanes; ++lane) values[lane] = x[sources[i + lane]];
    store(&z[i], values * load(factors + i, lanes), lanes);
  });
}

template <size_t Stride = 1>
F32 butterflies_within(F32 values, size_t block) {
  if constexpr (Stride < kLanes) {
    if (Stride >= block) return values;
    const F32 signed_values = (lane_indices() & int32_t{Stride}) == 0 ? values : -values;
    return butterflies_within<2 * Stride>(swap_lanes<Stride>(values) + signed_values, block);
  } else {
    return values;
  }
}

/// The butterflies at `stride` and at its next `Stages - 1` doublings.
template <size_t Stages>
[[gnu::flatten]] void butterflies_across(std::span<float> values, size_t stride) {
  constexpr size_t kVectors = size_t{1} << Stages;
  for (size_t run = 0; run < values.size(); run += kVectors * stride) {
    for (size_t first = run; first < run + stride; first += kLanes) {
      F32 vectors[kVectors];
      unroll<kVectors>([&](auto v) { vectors[v] = load(&values[first + v * stride]); });
      unroll<Stages>([&](auto stage) {
        unroll<kVectors>([&](auto low) {
          const size_t high = low | size_t{1} << stage;
          if (high == low) return;
          const F32 sum = vectors[low] + vectors[high];
          vectors[high] = vectors[low] - vectors[high];
          vectors[low] = sum;
        });
      });
      unroll<kVectors>([&](auto v) { store(&values[first + v * stride], vectors[v]); });
    }
  }
}

[[gnu::flatten]] void hadamard(std::span<float> values, size_t block) {
  for_each_vector(values.size(), [=](size_t i, auto lanes) {
    store(&values[i], butterflies_within(load(&values[i], lanes), block), lanes);
  });
  size_t stride = kLanes;
  for (; 8 * stride <= block; stride *= 8) butterflies_across<3>(values, stride);
  if (4 * stride == block) butterflies_across<2>(values, stride);
  if (2 * stride == block) butterflies_across<1>(values, stride);

  const auto factor = static_cast<float>(1 / __builtin_sqrt(static_cast<double>(block)));
  for_each_vector(values.size(),
                  [=](size_t i, auto lanes) { store(&values[i], load(&values[i], lanes) * factor, lanes); });
}

void divide(std::span<float> values, float divisor) {
  for_each_vector(values.size(),
                  [=](size_t i, auto lanes) { store(&values[i], load(&values[i], lanes) / divisor, lanes); });
}

[[gnu::flatten]] void classify(std::span<const float> values, std::span<const float> boundaries,
                               const int16_t* levels, int16_t* codes) {
  // Several vectors share the cost of fetching a boundary.
  const auto classify_tile = [=](size_t first, auto vectors, auto lanes) {
    F32 inputs[vectors];
    I32 sums[vectors];
    unroll<vectors>([&](auto v) {
      inputs[v] = load(&values[first + v * kLanes], lanes);
      sums[v] = I32{} + levels[0];
    });
    for (size_t i = 0; i < boundaries.size(); ++i) {
      const int32_t rise = levels[i + 1] - levels[i];
      unroll<vectors>([&](auto v) { sums[v] += (inputs[v] > boundaries[i]) & rise; });
    }
    unroll<vectors>([&](auto v) { store(codes + first + v * kLanes, sums[v], lanes); });
  };
  constexpr size_t kVectors = kAccumulators / 2;
  size_t first = 0;
  for (; first + kVectors * kLanes <= values.size(); first += kVectors * kLanes) {
    classify_tile(first, Constant<kVectors>{}, Constant<kLanes>{});
  }
  for_each_vector(values.size() - first,
                  [&](size_t i, auto lanes) { classify_tile(first + i, Constant<1>{}, lanes); });
}

float narrow(std::span<int16_t> codes, int largest_pair) {
  int16_t* data = codes.data();
  int peak = 1;
#pragma omp simd reduction(max : peak)
  for (size_t i = 0; i < codes.size(); ++i) peak = std::max(peak, __builtin_abs(data[i]));
  int pair_peak = 1;
#pragma omp simd reduction(max : pair_peak)
  for (size_t i = 0; i < codes.size() / 2; ++i) {
    pair_peak = std::max(pair_peak, __builtin_abs(data[2 * i] + data[2 * i + 1]));
  }
  const float pair_limit = static_cast<float>(largest_pair) - 0.5F;  // rounding both may add up to one
  const float factor =
      std::min(INT8_MAX / static_cast<float>(peak), pair_limit / static_cast<float>(pair_peak));
  constexpr float kShift = 0x1.8p23F;  // as in `round_to_int`
#pragma omp simd
  for (size_t i = 0; i < codes.size(); ++i) {
    data[i] = static_cast<int16_t>(as<int32_t>(static_cast<float>(data[i]) * factor + kShift));
  }
  return 1 / factor;
}

[[gnu::flatten]] void round_by_scale(std::span<float> x, float scale, DType code_dtype) {
  with_code_type(code_dtype, [&]<class Codes>(Codes) {
    for_each_vector(x.size(), [&](size_t i, auto lanes) {
      const F32 values = load(&x[i], lanes);
      // Saturation would hide a NaN.
      store(&x[i], abs(values) <= kInfinity ? Codes::values(values / scale) * scale : values, lanes);
    });
  });
}

[[gnu::flatten]] void quantize_by_scale(std::span<const float> x, float scale, int16_t* codes) {
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    store(codes + i, Int8Codes::bits(load(&x[i], lanes) / scale), lanes);
  });
}

}  // namespace

const InputKernels input_kernels = {norm,     gather, hadamard,       divide,
                                    classify, narrow, round_by_scale, quantize_by_scale};

}  // namespace bitfold::BITFOLD_ISA
