#include "containers/finite.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace bitfold {
namespace {

/// Throws at the first element whose bits under `mask` are `pattern`.
template <class Bits>
void refuse_bits(const Tensor& tensor, size_t first, size_t end, Bits mask, Bits pattern) {
  const auto is_refused = [=, data = tensor.data](size_t element) {
    Bits bits;
    std::memcpy(&bits, data + element * sizeof bits, sizeof bits);
    return (bits & mask) == pattern;
  };
  uint32_t refused = 0;
#pragma omp simd reduction(| : refused)
  for (size_t i = first; i < end; ++i) refused |= is_refused(i) ? 1 : 0;
  for (size_t i = first; refused != 0 && i < end; ++i) {
    if (is_refused(i)) tensor.fail_not_finite(i / tensor.columns());
  }
}

}  // namespace

void expect_finite(const Tensor& tensor) {
  constexpr size_t kRun = size_t{1} << 20;
  for (size_t first = 0, count = tensor.elements(); first < count; first += kRun) {
    expect_finite(tensor, first, std::min(kRun, count - first));
    if (first + kRun < count && !tensor.derivation) tensor.release(tensor.bytes(first, kRun));
  }
}

void expect_finite(const Tensor& tensor, size_t first, size_t count) {
  if (tensor.derivation) {
    std::vector<float> values(count);
    tensor.read(first, values);
    const auto bad = std::ranges::find_if_not(values, [](float value) { return std::isfinite(value); });
    if (bad != values.end()) tensor.fail_not_finite((first + (bad - values.begin())) / tensor.columns());
    return;
  }
  const auto refuse_all_set = [&](auto bits) { refuse_bits(tensor, first, first + count, bits, bits); };
  switch (tensor.dtype) {
    case DType::F64:
      return refuse_all_set(uint64_t{0x7FF} << 52);
    case DType::F32:
      return refuse_all_set(uint32_t{0x7F800000});
    case DType::BF16:
      return refuse_all_set(uint16_t{0x7F80});
    case DType::F16:
      return refuse_all_set(uint16_t{0x7C00});
    case DType::F8_E4M3:
      return refuse_all_set(uint8_t{0x7F});
    case DType::F8_E5M2:
      return refuse_all_set(uint8_t{0x7C});
    case DType::F8_E8M0:
      return refuse_all_set(uint8_t{0xFF});
    case DType::F8_E4M3FNUZ:
    case DType::F8_E5M2FNUZ:
      return refuse_bits(tensor, first, first + count, uint8_t{0xFF}, uint8_t{0x80});
    default:
      return;
  }
}

}  // namespace bitfold
