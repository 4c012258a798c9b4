#include "quantize/tuning.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "quantize/hessian.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

constexpr int kPasses = 3;
/// Of each input's own energy, as in the sweep.
constexpr float kDamping = 0.01F;
constexpr float kLargestChange = 0.25F;

float dot(std::span<const float> left, std::span<const float> right) {
  return std::transform_reduce(left.begin(), left.end(), right.begin(), 0.0F);
}

class Descent {
 public:
  Descent(const Tuner& tuner, ConstFloats weights, TunableRows& rows)
      : tuner_(tuner),
        weights_(weights),
        rows_(rows),
        width_(rows.block_columns()),
        rounded_(weights.rows, weights.columns),
        slopes_(weights.rows, weights.columns) {
    for (size_t row = 0; row < weights.rows; ++row) {
      for (size_t first = 0; first < weights.columns; first += width_)
        rows.rescale(row, first / width_, 1, rounded_.row(row).subspan(first, width_));
    }
    add_weighted(errors(), 0, 0, 1, slopes_);
  }

  Matrix errors() const {
    Matrix errors = copy_of(weights_);
    add_rows(rounded_, -1, errors);
    return errors;
  }

  void improve_block(size_t first) {
    const Floats rounded = rounded_.view().slice_columns(first, width_);
    Matrix changes = copy_of(rounded);
    Matrix slopes = copy_of(slopes_.view().slice_columns(first, width_));
    refit_scales(first, rounded, slopes);
    for (size_t row = 0; row < rounded.rows; ++row) round_again(row, first, slopes.row(row));
    add_rows(rounded, -1, changes);
    add_weighted(changes, first, 0, 1, slopes_);
  }

 private:
  /// sums += factor * values H, with H damped. The columns of `values` and of `sums` start at these inputs.
  void add_weighted(ConstFloats values, size_t first_value, size_t first_sum, float factor,
                    Floats sums) const {
    add_product(values, tuner_.hessian.block(first_value, first_sum, values.columns, sums.columns), factor,
                sums, tuner_.runtime);
    for (size_t row = 0; row < values.rows; ++row) {
      for (size_t i = 0, input = first_value; i < values.columns; ++i, ++input)
        sums.row(row)[input - first_sum] +=
            factor * kDamping * tuner_.hessian.row(input)[input] * values.row(row)[i];
    }
  }

  void refit_scales(size_t first, Floats rounded, Floats slopes) {
    Matrix weighted(rounded.rows, width_);
    add_weighted(rounded, first, first, 1, weighted);
    Matrix changes = copy_of(rounded);
    for (size_t row = 0; row < rounded.rows; ++row) {
      const float step = dot(rounded.row(row), slopes.row(row)) / dot(rounded.row(row), weighted.row(row));
      if (std::abs(step) < kLargestChange) rows_.rescale(row, first / width_, 1 + step, rounded.row(row));
    }
    add_rows(rounded, -1, changes);
    add_weighted(changes, first, first, 1, slopes);
  }

  void round_again(size_t row, size_t first, std::span<float> slopes) {
    for (size_t i = 0; i < width_; ++i) {
      const float* couplings = &tuner_.hessian.row(first + i)[first];
      const float step = slopes[i] / (couplings[i] * (1 + kDamping));
      if (!std::isfinite(step)) continue;  // an input that is always zero
      float& weight = rounded_.row(row)[first + i];
      const float change = rows_.round(row, first + i, weight, weight + step) - weight;
      if (change == 0) continue;
      weight += change;
#pragma omp simd
      for (size_t later = i + 1; later < width_; ++later) slopes[later] -= change * couplings[later];
    }
  }

  const Tuner& tuner_;
  ConstFloats weights_;
  TunableRows& rows_;
  size_t width_;
  Matrix rounded_;
  /// (weights - rounded) H: where each weight would like to go.
  Matrix slopes_;
};

}  // namespace

bool Tuner::improve(ConstFloats weights, TunableRows& rows) const {
  Descent descent(*this, weights, rows);
  const double before = output_energy(descent.errors(), held_out_hessian, runtime);
  for (int pass = 0; pass < kPasses; ++pass) {
    for (size_t first = 0; first < weights.columns; first += rows.block_columns())
      descent.improve_block(first);
  }
  return output_energy(descent.errors(), held_out_hessian, runtime) < before;
}

}  // namespace bitfold
