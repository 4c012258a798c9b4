#include "backends/cpu/kernels/vector_kernels.h"

#include <algorithm>

#include "backends/cpu/kernels/float_tile.h"

namespace bitfold::BITFOLD_ISA {
namespace {

/// Lanes past `lanes` hold `filler`.
template <class Count>
F32 load_or(const float* source, Count lanes, float filler) {
  return lane_indices() < static_cast<int32_t>(lanes) ? load(source, lanes) : splat(filler);
}

void widen(DType dtype, const std::byte* stored, std::span<float> values) {
  with_element_type(dtype, stored, [&](const auto* source) {
    for_each_vector(values.size(),
                    [&](size_t i, auto lanes) { store(&values[i], load(source + i, lanes), lanes); });
  });
}

void add(std::span<float> sums, const float* terms) {
  for_each_vector(sums.size(), [&](size_t i, auto lanes) {
    store(&sums[i], load(&sums[i], lanes) + load(terms + i, lanes), lanes);
  });
}

void add_scaled(std::span<float> sums, const float* terms, float factor) {
  for_each_vector(sums.size(), [&](size_t i, auto lanes) {
    store(&sums[i], mul_add(load(terms + i, lanes), splat(factor), load(&sums[i], lanes)), lanes);
  });
}

void center(std::span<const float> x, float* y) {
  F32 sums{};
  for_each_vector(x.size(), [&](size_t i, auto lanes) { sums += load(&x[i], lanes); });
  const float mean = sum_of_lanes(sums) / static_cast<float>(x.size());
  for_each_vector(x.size(), [&](size_t i, auto lanes) { store(y + i, load(&x[i], lanes) - mean, lanes); });
}

void rms_norm(std::span<const float> x, const float* weights, float epsilon, float* y) {
  F32 squares{};
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    const F32 values = load(&x[i], lanes);
    squares = mul_add(values, values, squares);
  });
  const float factor = 1 / __builtin_sqrtf(sum_of_lanes(squares) / static_cast<float>(x.size()) + epsilon);
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    store(y + i, load(&x[i], lanes) * factor * load(weights + i, lanes), lanes);
  });
}

void rotate_halves(std::span<float> head, const float* cosines, const float* sines) {
  const size_t half = head.size() / 2;
  for_each_vector(half, [&](size_t i, auto lanes) {
    const F32 first = load(&head[i], lanes);
    const F32 second = load(&head[half + i], lanes);
    const F32 cosine = load(cosines + i, lanes);
    const F32 sine = load(sines + i, lanes);
    store(&head[i], first * cosine - second * sine, lanes);
    store(&head[half + i], second * cosine + first * sine, lanes);
  });
}

/// x times the normal distribution, whose tail is Abramowitz and Stegun's 7.1.26: within 1e-7.
F32 gelu(F32 x) {
  const F32 t = 1.0F / mul_add(abs(x), splat(0.3275911F * 0.70710678F), splat(1));
  F32 series = splat(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F})
    series = mul_add(series, t, splat(term));
  const F32 tail = 0.5F * t * series * exp(-0.5F * x * x);
  return x * (x < 0 ? tail : 1.0F - tail);
}

/// A NaN stays one, to be noticed in the output.
F32 clamped_swiglu(F32 gate, F32 up) {
  gate = min(splat(kSwigluLimit), gate);
  up = max(splat(-kSwigluLimit), min(splat(kSwigluLimit), up));
  return gate / (1.0F + exp(-kSwigluSlope * gate)) * (up + 1.0F);
}

[[gnu::flatten]] void activate(Activation activation, std::span<float> values, const float* factors) {
  const auto apply = [&](const auto& function) {
    for_each_vector(values.size(), [&](size_t i, auto lanes) {
      const F32 result = function(load(&values[i], lanes));
      store(&values[i], factors != nullptr ? result * load(factors + i, lanes) : result, lanes);
    });
  };
  switch (activation) {
    case Activation::Identity:
      return apply([](F32 x) { return x; });
    case Activation::Silu:
      return apply([](F32 x) { return x / (1.0F + exp(-x)); });
    case Activation::SquaredRelu:
      return apply([](F32 x) { return max(F32{}, x) * max(F32{}, x); });
    case Activation::TanhGelu:
      return apply([](F32 x) { return x / (1.0F + exp(-x * (kGeluLinear + kGeluCubic * x * x))); });
    case Activation::Gelu:
      return apply([](F32 x) { return gelu(x); });
    case Activation::Sigmoid:
      return apply([](F32 x) { return 1.0F / (1.0F + exp(-x)); });
    case Activation::ClampedSwiglu:
      return for_each_vector(values.size(), [&](size_t i, auto lanes) {
        store(&values[i], clamped_swiglu(load(&values[i], lanes), load(factors + i, lanes)), lanes);
      });
  }
}

[[gnu::flatten]] void soft_cap(std::span<float> values, float cap) {
  for_each_vector(values.size(), [&](size_t i, auto lanes) {
    const F32 x = load(&values[i], lanes);
    const F32 capped = cap - 2 * cap / (1.0F + exp(x * (2 / cap)));
    store(&values[i], abs(x) == kInfinity ? x : capped, lanes);
  });
}

Magnitudes magnitudes(std::span<const float> x) {
  F32 peaks{};
  F32 totals{};
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    const F32 values = abs(load(&x[i], lanes));
    peaks = max(values, peaks);
    totals += values;
  });
  return {max_of_lanes(peaks), sum_of_lanes(totals)};
}

void round_scaled(std::span<const float> x, float factor, float limit, int16_t* codes) {
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    store(codes + i, round_to_int(clamp(load(&x[i], lanes) * factor, -limit, limit)), lanes);
  });
}

float largest(std::span<const float> x) {
  F32 peaks = splat(-kInfinity);
  for_each_vector(x.size(),
                  [&](size_t i, auto lanes) { peaks = max(load_or(&x[i], lanes, -kInfinity), peaks); });
  return max_of_lanes(peaks);
}

[[gnu::flatten]] double exponentials(std::span<const float> x, float shift, float factor, float* y) {
  constexpr size_t kRun = 512;  // float32 would lose the tail of a whole vocabulary
  double total = 0;
  for (size_t first = 0; first < x.size(); first += kRun) {
    F32 sums{};
    for_each_vector(std::min(kRun, x.size() - first), [&](size_t i, auto lanes) {
      const F32 values = exp((load_or(&x[first + i], lanes, -kInfinity) - shift) * factor);
      store(y + first + i, values, lanes);
      sums += values;
    });
    total += sum_of_lanes(sums);
  }
  return total;
}

}  // namespace

const VectorKernels vector_kernels = {widen,    add,      add_scaled, center,       rms_norm, rotate_halves,
                                      activate, soft_cap, magnitudes, round_scaled, largest,  exponentials};

}  // namespace bitfold::BITFOLD_ISA
