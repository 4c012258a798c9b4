#include "backends/cpu/products/input_rounding.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/vector_kernels.h"

namespace bitfold {
namespace {

class FineRounding final : public InputRounding {
 public:
  explicit FineRounding(Isa isa) : kernels_(vector_kernels(isa)) {}

  int largest_code() const override { return std::numeric_limits<int16_t>::max(); }

  float round(std::span<const float> token, std::span<int16_t> codes) const override {
    // Half of the allowance is kept back for what rounding adds.
    const Magnitudes magnitudes = kernels_.magnitudes(token);
    const auto limit = static_cast<float>(largest_code());
    const float scale = std::max({magnitudes.total / (kMaxTotalMagnitude / 2), magnitudes.largest / limit,
                                  std::numeric_limits<float>::min()});
    kernels_.round_scaled(token, 1 / scale, limit, codes.data());
    return scale;
  }

 private:
  const VectorKernels& kernels_;
};

}  // namespace

std::unique_ptr<const InputRounding> fine_rounding(Isa isa) { return std::make_unique<FineRounding>(isa); }

}  // namespace bitfold
