// Upstream computes in the model's own type T, so each step is rounded to T before the next. Skipping one of
// those roundings, or multiplying by a reciprocal, changes codes.
#include "formats/quanto/kernels.h"

#include "weights/vector_codes.h"

namespace bitfold::BITFOLD_ISA {
namespace {

template <class Body>
auto with_model_type(DType dtype, const Body& body) {
  if (dtype == DType::BF16) return body(BFloat16{});
  if (dtype == DType::F16) return body(Float16{});
  return body(float{});
}

struct AffineCodes {
  float largest;

  I32 bits(F32 quotients) const { return round_to_int(clamp(quotients, 0, largest)); }
  F32 values(F32 quotients) const { return to_float(bits(quotients)); }
};

/// Compared as integers, magnitudes keep their order, and infinity and NaN come out on top.
I32 raise_peaks(I32 peaks, F32 values) { return max(as<I32>(abs(values)), peaks); }
bool are_finite(I32 peaks) { return max_of_lanes(peaks) < as<int32_t>(kInfinity); }

template <class T, class Codes>
[[gnu::flatten]] float quantize_row_as(std::span<const float> row, int8_t* codes) {
  I32 peaks{};
  for_each_vector(row.size(),
                  [&](size_t i, auto lanes) { peaks = raise_peaks(peaks, load(&row[i], lanes)); });
  if (!are_finite(peaks)) return std::numeric_limits<float>::quiet_NaN();

  const F32 scale = round_to<T>(splat(as<float>(max_of_lanes(peaks)) / Codes::kLargest));
  for_each_vector(row.size(), [&](size_t i, auto lanes) {
    const F32 weights = load(&row[i], lanes);
    const F32 quotients = weights == 0 ? weights : weights / scale;  // the scale may be zero too
    store(codes + i, Codes::bits(round_to<T>(quotients)), lanes);
  });
  return scale[0];
}

float quantize_row(std::span<const float> row, DType dtype, DType code_dtype, uint8_t* codes) {
  return with_model_type(dtype, [&]<class T>(T) {
    return with_code_type(code_dtype, [&]<class Codes>(Codes) {
      return quantize_row_as<T, Codes>(row, reinterpret_cast<int8_t*>(codes));
    });
  });
}

[[gnu::flatten]] AffineGrid span_group(std::span<const float> group, DType dtype, float largest_code) {
  I32 peaks{};
  F32 highs = splat(group[0]);
  F32 negated_lows = -highs;
  for_each_vector(group.size(), [&](size_t i, auto lanes) {
    const F32 weights =
        lane_indices() < static_cast<int32_t>(lanes) ? load(&group[i], lanes) : splat(group[0]);
    peaks = raise_peaks(peaks, weights);
    highs = max(weights, highs);
    negated_lows = max(-weights, negated_lows);
  });
  const float shift = max_of_lanes(negated_lows);
  const float scale = with_model_type(dtype, [&]<class T>(T) {
    return round_to<T>(round_to<T>(splat(max_of_lanes(highs) + shift)) / largest_code)[0];
  });
  return {dtype, largest_code, are_finite(peaks) ? scale : kInfinity, shift};
}

/// A constant group divides 0 by 0, which gives the code 0.
template <class T>
I32 affine_codes(F32 weights, const AffineGrid& grid) {
  return AffineCodes{grid.largest_code}.bits(round_to<T>(round_to<T>(weights + grid.shift) / grid.scale));
}

[[gnu::flatten]] void quantize_group(std::span<const float> group, const AffineGrid& grid, uint8_t* codes) {
  with_model_type(grid.dtype, [&, grid]<class T>(T) {
    for_each_vector(group.size(), [&](size_t i, auto lanes) {
      store(reinterpret_cast<int8_t*>(codes + i), affine_codes<T>(load(&group[i], lanes), grid), lanes);
    });
  });
}

/// The proximal step of the norm of order 0.7: the part of an error that is put down to an outlier.
template <class T>
F32 shrink(F32 errors, float beta) {
  // For every beta that HQQ reaches, a smaller error shrinks to nothing. That spares almost every power.
  constexpr float kLeastSurvivor = 0.125F;
  const F32 sizes = abs(errors);
  if (max_of_lanes(sizes) < kLeastSurvivor) return F32{};
  const double exponent = round_to<T>(splat(-0.3F))[0];
  F32 powers{};
  for (size_t lane = 0; lane < kLanes; ++lane) {
    powers[lane] = static_cast<float>(__builtin_pow(sizes[lane], exponent));
  }
  return with_sign_of(errors, max(round_to<T>(sizes - round_to<T>(round_to<T>(powers) * (1 / beta))), F32{}));
}

[[gnu::flatten]] void propose_shifts(std::span<const float> group, const AffineGrid& grid, float beta,
                                     float* errors, float* shifts) {
  with_model_type(grid.dtype, [&, grid]<class T>(T) {
    for_each_vector(group.size(), [&](size_t i, auto lanes) {
      const F32 weights = load(&group[i], lanes);
      const F32 scaled = round_to<T>(to_float(affine_codes<T>(weights, grid)) * grid.scale);
      const F32 error = round_to<T>(weights - round_to<T>(scaled - grid.shift));
      store(errors + i, abs(error), lanes);
      store(shifts + i, round_to<T>(scaled - round_to<T>(weights - shrink<T>(error, beta))), lanes);
    });
  });
}

[[gnu::flatten]] float rounding_loss(std::span<const float> group, const float* costs,
                                     const AffineGrid& grid) {
  const float factor = 1 / grid.scale;
  F32 losses{};
  for_each_vector(group.size(), [&](size_t i, auto lanes) {
    const F32 shifted = load(&group[i], lanes) + grid.shift;
    const F32 errors = shifted - AffineCodes{grid.largest_code}.values(shifted * factor) * grid.scale;
    losses = mul_add(errors * errors, load(costs + i, lanes), losses);
  });
  return sum_of_lanes(losses);
}

[[gnu::flatten]] void round_column(std::span<float> values, const float* scales, const float* shifts,
                                   DType code_dtype, float largest_code, uint8_t* codes) {
  const auto round = [&](auto type) {
    for_each_vector(values.size(), [&](size_t i, auto lanes) {
      const F32 scale = load(scales + i, lanes);
      const F32 shifted = load(&values[i], lanes) + load(shifts + i, lanes);
      const F32 quotients = scale == 0 ? F32{} : shifted / scale;
      store(reinterpret_cast<int8_t*>(codes + i), type.bits(quotients), lanes);
      store(&values[i], shifted - type.values(quotients) * scale, lanes);
    });
  };
  code_dtype == DType::U8 ? round(AffineCodes{largest_code}) : with_code_type(code_dtype, round);
}

}  // namespace

const QuantoKernels quanto_kernels = {quantize_row,   span_group,    quantize_group,
                                      propose_shifts, rounding_loss, round_column};

}  // namespace bitfold::BITFOLD_ISA
