#include "quantize/splitting.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backends/cpu/linear_algebra.h"
#include "quantize/hessian.h"
#include "quantize/streams.h"

namespace bitfold {
namespace {

/// It fits its text more closely than the sweep, and so needs more.
constexpr float kDamping = 0.12F;

struct Phase {
  /// In units of what an input's error costs once all the others have made up for it. Near 1, codes still
  /// change freely; at the last, they settle.
  float pull;
  int steps;
};
constexpr auto kPhases = std::to_array<Phase>({{1, 24}, {1.4F, 24}, {2.5F, 12}});

Matrix damped_inverse(ConstFloats hessian, size_t tokens, Runtime& runtime) {
  std::vector<uint32_t> order(hessian.rows);
  std::iota(order.begin(), order.end(), 0);
  Matrix inverse(hessian.rows, hessian.rows);
  add_gram(factor_with_relative_damping(hessian, tokens, kDamping, order, runtime).upper, 1, inverse,
           runtime);
  mirror_upper(inverse, runtime.pool);
  return inverse;
}

}  // namespace

Splitting::Splitting(ConstFloats hessian, size_t tokens, size_t cell_columns, Runtime& runtime)
    : runtime_(runtime), covariances_(hessian.rows * cell_columns) {
  const size_t inputs = hessian.rows;
  std::vector<float> costs(inputs);
  const Matrix inverse = damped_inverse(hessian, tokens, runtime);
  for (size_t i = 0; i < inputs; ++i) costs[i] = 1 / inverse.row(i)[i];
  for (size_t first = 0; first < inputs; first += cell_columns) {
    const size_t size = std::min(cell_columns, inputs - first);
    const std::span<double> covariance(&covariances_[first * cell_columns], size * size);
    for (size_t i = 0; i < size; ++i) covariance[i * size + i] = 1 / costs[first + i];
    cells_.push_back({first, size, first, covariance});
  }

  Matrix pulled = copy_of(hessian, runtime.pool);
  for (const Phase& phase : kPhases) {
    for (size_t i = 0; i < inputs; ++i) pulled.row(i)[i] = hessian.row(i)[i] + phase.pull * costs[i];
    Matrix& response = responses_.emplace_back(damped_inverse(pulled, tokens, runtime));
    for_each_row(inputs, runtime.pool, [&](size_t row) {
      for (size_t i = 0; i < inputs; ++i) response.row(row)[i] *= phase.pull * costs[i];
    });
  }
}

Matrix Splitting::run(ConstFloats weights, Floats misses, FunctionRef<void()> round) const {
  Matrix errors(weights.rows, weights.columns);
  Matrix shifts(weights.rows, weights.columns);
  const auto for_each_weight = [&](const auto& update) {
    for_each_row(weights.rows, runtime_.pool, [&](size_t row) {
      const float* weight = weights.row(row).data();
      float* miss = misses.row(row).data();
      float* error = errors.row(row).data();
      float* shift = shifts.row(row).data();
#pragma omp simd
      for (size_t i = 0; i < weights.columns; ++i) update(weight[i], miss[i], error[i], shift[i]);
    });
  };

  // The misses are the method's scaled multipliers, and the shifts lead from the weights to what is rounded.
  float last_pull = 0;
  for (size_t phase = 0; phase < kPhases.size(); ++phase) {
    for (int step = 0; step < kPhases[phase].steps; ++step) {
      const float kept = std::exchange(last_pull, kPhases[phase].pull) / kPhases[phase].pull;
      for_each_weight([=](float /*weight*/, float& miss, float& error, float& shift) {
        shift = kept * miss;
        error += shift;
      });
      add_product(responses_[phase], errors, -1, shifts, runtime_);
      for_each_weight(
          [](float weight, float& miss, float& /*error*/, float& shift) { miss = weight + shift; });
      round();
      for_each_weight(
          [](float /*weight*/, float& miss, float& error, float& shift) { error = miss - shift; });
    }
  }
  return errors;
}

}  // namespace bitfold
