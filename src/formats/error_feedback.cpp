#include "formats/error_feedback.h"

#include <algorithm>

#include "backends/cpu/linear_algebra.h"
#include "formats/hessian.h"

namespace bitfold {
namespace {

/// Errors of earlier blocks arrive in one product.
constexpr size_t kBlockColumns = 24;

}  // namespace

ErrorFeedback::ErrorFeedback(ConstFloats hessian, size_t tokens, float damping, Runtime& runtime)
    : runtime_(runtime), order_(order_by_energy(hessian)) {
  auto [upper, notes] = factor_with_relative_damping(hessian, tokens, damping, runtime, order_);
  costs_.reserve(order_.size());
  for (size_t position = 0; position < order_.size(); ++position) {
    const float pivot = upper.row(position)[position];
    costs_.push_back(1 / (double{pivot} * pivot));
    for (float& value : upper.row(position)) value /= pivot;
  }
  shares_ = transposed(upper);
  notes_ = std::move(notes);
}

void ErrorFeedback::sweep(ConstFloats columns, Rounding round) const {
  Matrix storage(columns.rows, columns.columns);
  const Floats errors = storage;
  for (size_t position = 0; position < columns.rows; ++position) {
    std::ranges::copy(columns.row(position), errors.row(position).begin());
  }
  for (size_t first = 0; first < columns.rows; first += kBlockColumns) {
    const size_t size = std::min(kBlockColumns, columns.rows - first);
    add_product(shares_.view().block(first, 0, size, first), errors.slice_rows(0, first), -1,
                errors.slice_rows(first, size), runtime_);
    for (size_t position = first; position < first + size; ++position) {
      const std::span<float> values = errors.row(position);
      for (size_t earlier = first; earlier < position; ++earlier) {
        const float share = shares_.row(position)[earlier];
        const float* error = errors.row(earlier).data();
#pragma omp simd
        for (size_t i = 0; i < values.size(); ++i) values[i] -= share * error[i];
      }
      round(position, values);
    }
  }
}

}  // namespace bitfold
