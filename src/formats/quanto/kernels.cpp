// Upstream computes in the model's own type T, so each step is rounded to T before the next. Skipping one of
// those roundings, or multiplying by a reciprocal, changes codes.
#include "formats/quanto/kernels.h"

#include "base/float8.h"
#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

template <class Body>
auto with_model_type(DType dtype, const Body& body) {
  if (dtype == DType::BF16) return body(BFloat16{});
  if (dtype == DType::F16) return body(Float16{});
  return body(float{});
}

F32 with_sign_of(F32 source, F32 sizes) { return as<F32>(as<U32>(sizes) | (as<U32>(source) & 0x80000000)); }

// Each kind of code gives the nearest one to a quotient, as stored bits and as a value.

struct AffineCodes {
  float largest;

  I32 bits(F32 quotients) const { return round_to_int(clamp(quotients, 0, largest)); }
  F32 values(F32 quotients) const { return to_float(bits(quotients)); }
};

struct Int8Codes {
  static constexpr float kLargest = 127;

  static I32 bits(F32 quotients) { return round_to_int(clamp(quotients, -128, kLargest)); }
  static F32 values(F32 quotients) { return to_float(bits(quotients)); }
};

/// `Float8::code` and `Float8::nearest` for vectors, with saturation.
template <DType kDType>
struct Float8Codes {
  static constexpr Float8 kType = Float8::of(kDType);
  static constexpr float kLargest = kType.largest;
  static constexpr int kDroppedBits = 23 - kType.mantissa_bits;

  static F32 rounder(F32 sizes) {
    return as<F32>((as<I32>(max(sizes, splat(kType.smallest_normal))) & 0x7F800000) + (kDroppedBits << 23));
  }
  /// As signed bytes.
  static I32 bits(F32 quotients) {
    const F32 sizes = min(abs(quotients), splat(kLargest));
    const I32 binades = (as<I32>(rounder(sizes)) - as<I32>(rounder(F32{}))) >> kDroppedBits;
    const I32 magnitudes = binades + (as<I32>(sizes + rounder(sizes)) - as<I32>(rounder(sizes)));
    const I32 codes = as<I32>(quotients) < 0 ? magnitudes - 128 : magnitudes;
    return kType.has_negative_zero ? codes : codes & (magnitudes != 0);
  }
  static F32 values(F32 quotients) {
    const F32 sizes = min(abs(quotients), splat(kLargest));
    return with_sign_of(quotients, sizes + rounder(sizes) - rounder(sizes));
  }
};

template <class Body>
auto with_code_type(DType dtype, const Body& body) {
  if (dtype == DType::I8) return body(Int8Codes{});
  if (dtype == DType::F8_E4M3) return body(Float8Codes<DType::F8_E4M3>{});
  if (dtype == DType::F8_E4M3FNUZ) return body(Float8Codes<DType::F8_E4M3FNUZ>{});
  return body(Float8Codes<DType::F8_E5M2>{});
}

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
  // For every beta that HQQ reaches, a smaller error shrinks to nothing. That spares almost all of the
  // powers.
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

[[gnu::flatten]] void round_activations(std::span<const float> x, float scale, DType code_dtype, float* y) {
  with_code_type(code_dtype, [&]<class Codes>(Codes) {
    for_each_vector(x.size(), [&](size_t i, auto lanes) {
      const F32 values = load(&x[i], lanes);
      // Saturation would hide a NaN.
      store(y + i, abs(values) <= kInfinity ? Codes::values(values / scale) * scale : values, lanes);
    });
  });
}

[[gnu::flatten]] void quantize_activations(std::span<const float> x, float scale, int16_t* codes) {
  for_each_vector(x.size(), [&](size_t i, auto lanes) {
    store(codes + i, Int8Codes::bits(load(&x[i], lanes) / scale), lanes);
  });
}

}  // namespace

const QuantoKernels quanto_kernels = {quantize_row,  span_group,   quantize_group,    propose_shifts,
                                      rounding_loss, round_column, round_activations, quantize_activations};

}  // namespace bitfold::BITFOLD_ISA
