// Upstream computes in the model's own type, so each quotient is rounded to that type before it is rounded to
// a code. Skipping that step, or multiplying by a reciprocal, changes codes.
#include "formats/quanto/kernels.h"

#include "simd/vec.h"

namespace bitfold::BITFOLD_ISA {
namespace {

template <class T>
[[gnu::flatten]] float quantize_int8_as(std::span<const float> row, int8_t* codes) {
  // Compared as integers, magnitudes keep their order, and infinity and NaN come out on top.
  I32 peaks{};
  for_each_vector(row.size(),
                  [&](size_t i, auto lanes) { peaks = max(as<I32>(abs(load(&row[i], lanes))), peaks); });
  if (max_of_lanes(peaks) >= as<int32_t>(kInfinity)) return std::numeric_limits<float>::quiet_NaN();

  const F32 scale = round_to<T>(splat(as<float>(max_of_lanes(peaks)) / 127));
  for_each_vector(row.size(), [&](size_t i, auto lanes) {
    const F32 weights = load(&row[i], lanes);
    const F32 quotients = weights == 0 ? F32{} : weights / scale;  // the scale may be zero too
    store(codes + i, round_to_int(clamp(round_to<T>(quotients), -128, 127)), lanes);
  });
  return scale[0];
}

float quantize_int8(std::span<const float> row, DType dtype, int8_t* codes) {
  if (dtype == DType::BF16) return quantize_int8_as<BFloat16>(row, codes);
  if (dtype == DType::F16) return quantize_int8_as<Float16>(row, codes);
  return quantize_int8_as<float>(row, codes);
}

}  // namespace

const QuantoKernels quanto_kernels = {quantize_int8};

}  // namespace bitfold::BITFOLD_ISA
