#include "quantize/hessian.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include "backends/cpu/linear_algebra.h"
#include "base/arithmetic.h"
#include "base/median.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr float kDampingStep = 10;
constexpr float kLeastRaisedDamping = 1e-4F;
/// Any finite Hessian has a factor by then.
constexpr float kHopelessDamping = 1e4F;
/// Stands in for that of an input that was always zero.
constexpr float kLeastEnergy = 1e-12F;

/// An input that was always zero gets the full mean: nothing is known of it, and it couples with no other.
Matrix damped(ConstFloats hessian, float mean, float damping, ThreadPool& pool) {
  Matrix result(hessian.rows, hessian.columns);
  for_each_row(hessian.rows, pool, [&](size_t i) {
    std::ranges::copy(hessian.row(i), result.row(i).begin());
    result.row(i)[i] += hessian.row(i)[i] == 0 ? mean : damping * mean;
  });
  return result;
}

}  // namespace

HessianFactor factor_hessian(ConstFloats hessian, size_t tokens, float damping, Runtime& runtime) {
  std::vector<std::string> notes;
  double trace = 0;
  bool has_silent_input = false;
  for (size_t i = 0; i < hessian.rows; ++i) {
    trace += hessian.row(i)[i];
    has_silent_input |= hessian.row(i)[i] == 0;
  }
  const float mean = trace == 0 ? 1 : static_cast<float>(trace / static_cast<double>(hessian.rows));
  if (has_silent_input) {
    notes.emplace_back(
        "The Hessian is singular because some inputs were always zero, so their damping was raised.");
  }

  // Too few tokens leave directions unseen, into which feedback would push the error freely.
  const auto raised = [](float value) { return std::max(value * kDampingStep, kLeastRaisedDamping); };
  for (float tried = tokens < hessian.rows ? raised(damping) : damping;; tried = raised(tried)) {
    if (std::optional<Matrix> upper = inverse_cholesky(damped(hessian, mean, tried, runtime.pool), runtime)) {
      if (tried != damping) {
        notes.push_back(
            fmt::format("The Hessian is singular, so the damping was raised to {:.3g}%; more calibration "
                        "text would help.",
                        100 * tried));
      }
      return {std::move(*upper), notes};
    }
    if (tried >= kHopelessDamping) {
      throw Error("calibration", "a module's inputs are not finite",
                  "check the source model with `bitfold eval`");
    }
  }
}

HessianFactor factor_with_relative_damping(ConstFloats hessian, size_t tokens, float damping,
                                           std::span<const uint32_t> order, Runtime& runtime) {
  const size_t columns = hessian.rows;
  std::vector<float> units(columns);
  std::vector<double> energies(columns);
  for (size_t i = 0; i < columns; ++i) energies[i] = hessian.row(order[i])[order[i]];
  const double least = std::max<double>(median(energies), kLeastEnergy);
  for (size_t i = 0; i < columns; ++i)
    units[i] = static_cast<float>(1 / std::sqrt(std::max(energies[i], least)));
  Matrix correlations(columns, columns);
  for_each_row(columns, runtime.pool, [&](size_t row) {
    for (size_t i = 0; i < columns; ++i) {
      correlations.row(row)[i] = hessian.row(order[row])[order[i]] * units[row] * units[i];
    }
  });
  HessianFactor factor = factor_hessian(correlations, tokens, damping, runtime);
  for_each_row(columns, runtime.pool, [&](size_t row) {
    for (size_t i = row; i < columns; ++i) factor.upper.row(row)[i] *= units[i];
  });
  return factor;
}

std::vector<uint32_t> order_by_energy(ConstFloats hessian, size_t cell_columns) {
  std::vector<double> energies(ceil_div(hessian.rows, cell_columns));
  for (size_t input = 0; input < hessian.rows; ++input)
    energies[input / cell_columns] += hessian.row(input)[input];
  std::vector<uint32_t> order(hessian.rows);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {},
                    [&](uint32_t input) { return std::pair(-energies[input / cell_columns], input); });
  return order;
}

double output_energy(ConstFloats rows, ConstFloats hessian, Runtime& runtime) {
  Matrix weighted(rows.rows, rows.columns);
  add_product(rows, hessian, 1, weighted, runtime);
  double energy = 0;
  for (size_t row = 0; row < rows.rows; ++row) {
    for (size_t i = 0; i < rows.columns; ++i) energy += double{weighted.row(row)[i]} * rows.row(row)[i];
  }
  return energy;
}

}  // namespace bitfold
