// Kernels are tested against plain loops in double precision, on every instruction set, at awkward sizes.
#pragma once

#include <algorithm>
#include <cmath>

#include <gmock/gmock.h>

#include "backends/cpu/kernels/integer_kernels.h"
#include "backends/cpu/linear_algebra.h"
#include "backends/linear.h"
#include "support/models.h"

namespace bitfold::test {

class Kernels : public testing::TestWithParam<Isa> {
 protected:
  size_t up_to(size_t largest) { return 1 + random() % largest; }
  /// AMX rounds both sides of a batch to bfloat16.
  double or_on_amx(double tolerance, size_t tokens) const {
    return runtime.isa == Isa::Amx && tokens > kStreamingTokens ? 6e-3 : tolerance;
  }

  Runtime runtime{{.threads = 3, .isa = GetParam()}};
  std::mt19937 random{7};
};

inline Matrix plain_product(ConstFloats x, ConstFloats weights, const std::vector<float>& bias = {}) {
  Matrix y(x.rows, weights.rows);
  for (size_t token = 0; token < x.rows; ++token) {
    for (size_t row = 0; row < weights.rows; ++row) {
      const float* a = x.row(token).data();
      const float* b = weights.row(row).data();
      double sum = bias.empty() ? 0 : bias[row];
      for (size_t k = 0; k < x.columns; ++k) sum += double{a[k]} * b[k];
      y.row(token)[row] = static_cast<float>(sum);
    }
  }
  return y;
}

/// Applies `linear` into the middle of poisoned memory, which must stay poisoned around it.
inline Matrix apply_guarded(const Linear& linear, ConstFloats x) {
  Matrix guarded(x.rows, linear.out_features() + 2);
  std::ranges::fill(guarded.values(), NAN);
  const Floats y = guarded.view().slice_columns(1, linear.out_features());
  linear.apply(x, y);
  for (size_t token = 0; token < x.rows; ++token) {
    EXPECT_TRUE(std::isnan(guarded.row(token).front()) && std::isnan(guarded.row(token).back()));
  }
  return transposed(transposed(y));
}

inline std::vector<float> values_of(const Matrix& matrix) {
  return {matrix.values().begin(), matrix.values().end()};
}

}  // namespace bitfold::test
