#pragma once

#include "base/dtype.h"
#include "base/float16.h"

namespace bitfold {

/// The nearest value that a dense float type holds.
constexpr float round_to_dtype(DType dtype, float value) {
  if (dtype == DType::BF16) return static_cast<float>(BFloat16::from(value));
  return dtype == DType::F16 ? static_cast<float>(Float16::from(value)) : value;
}

}  // namespace bitfold
