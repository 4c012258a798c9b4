#include "formats/slidesparse/activations.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/vector_kernels.h"
#include "formats/slidesparse/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr int kLargestInt8 = 127;

/// The floor is BitNet's.
float factor_for(float largest_code, float peak) { return largest_code / std::max(peak, 1e-5F); }

class Int8Rounding final : public InputRounding {
 public:
  explicit Int8Rounding(Isa isa) : kernels_(vector_kernels(isa)) {}

  int largest_code() const override { return kLargestInt8; }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    const Magnitudes magnitudes = kernels_.magnitudes(token);
    const float factor = factor_for(kLargestInt8, magnitudes.largest);
    kernels_.round_scaled(token, factor, kLargestInt8, codes.data());
    return std::isnan(magnitudes.total) ? magnitudes.total : 1 / factor;
  }

 private:
  const VectorKernels& kernels_;
};

void scale(std::span<float> token, float factor) {
  float* values = token.data();
#pragma omp simd
  for (size_t i = 0; i < token.size(); ++i) values[i] *= factor;
}

}  // namespace

void round_token(Activations activations, std::span<float> token) {
  if (activations == Activations::Float) return;
  const DType dtype = activations == Activations::Int8 ? DType::I8 : DType::F8_E4M3;
  const float factor =
      factor_for(largest_code(dtype), magnitude_range(DType::F32, std::as_bytes(token)).largest);
  scale(token, factor);
  round_to_codes(dtype, token);
  scale(token, 1 / factor);
}

std::unique_ptr<const InputRounding> integer_rounding(Activations activations, Isa isa) {
  if (activations == Activations::Float) return fine_rounding(isa);
  return std::make_unique<Int8Rounding>(isa);
}

}  // namespace bitfold::slidesparse
