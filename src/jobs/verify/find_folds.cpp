// Tells from a checkpoint and its source which exact rescalings lie between them.
#include <algorithm>
#include <numeric>

#include "jobs/verify/verify_steps.h"

namespace bitfold {
namespace {

/// Nothing if folding does not explain every gain.
std::optional<std::vector<float>> norm_factors(std::span<const float> actual,
                                               std::span<const float> original) {
  if (actual.size() != original.size()) return std::nullopt;
  std::vector<float> factors(actual.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    factors[i] = Folds::nearest_factor(original[i] / actual[i]);
    if (!is_rounding_of(actual[i], Folds::folded_gain(original[i], factors[i]))) return std::nullopt;
  }
  return factors;
}

/// By least squares. Rounding moves a row's length by far less than one factor differs from the next.
std::vector<float> up_factors(const Rows& actual, const Rows& original, const std::string& module,
                              const Folds& folds) {
  std::vector<float> factors(actual.shape[0]);
  Matrix ours(1, actual.shape[1]);
  Matrix theirs(1, actual.shape[1]);
  for (size_t row = 0; row < factors.size(); ++row) {
    actual.read(row, ours);
    original.read(row, theirs);
    folds.apply(module, row, theirs);
    const auto with_theirs = [&](std::span<const float> values) {
      return std::inner_product(values.begin(), values.end(), theirs.values().begin(), 0.0F);
    };
    factors[row] = Folds::nearest_factor(with_theirs(theirs.values()) / with_theirs(ours.values()));
  }
  return factors;
}

}  // namespace

Folds find_folds(const Verified& verified, const ModelSpec& spec, const Original& original,
                 ThreadPool& pool) {
  const auto is_comparable = [&](const LinearSpec& linear) {
    return std::ranges::all_of(linear.parts, [&](const LinearSpec::Part& part) {
      if (verified.find_compressed(part.module) == nullptr || verified.is_faulty(part.module)) return false;
      const std::optional<Rows> rows = original(part.module);
      return rows && rows->shape == Shape{part.out_features, linear.in_features};
    });
  };
  Folds folds;
  for (const LayerSpec& layer : spec.layers) {
    for (const SublayerSpec& sublayer : layer) {
      if (!Folds::suits_norm(sublayer)) continue;
      const Tensor* stored = verified.checkpoint.find(sublayer.norm->module + ".weight");
      if (stored == nullptr || !is_dense_float(stored->dtype) || !is_comparable(sublayer.dense->input))
        continue;
      const std::optional<Rows> norm = original(sublayer.norm->module);
      if (!norm || norm->shape != Shape{1, sublayer.norm->width}) continue;
      Matrix gains(1, sublayer.norm->width);
      norm->read(0, gains);
      const auto factors = norm_factors(stored->floats(), gains.values());
      if (!factors) continue;
      folds.fold_norm(sublayer, gains.values(), *factors);

      const LinearSpec::Part* up = Folds::up_of(sublayer);
      if (up == nullptr || !folds.gains.contains(sublayer.norm->module) ||
          !is_comparable(sublayer.dense->output))
        continue;
      const Rows actual(verified.reader->matrix(*verified.find_compressed(up->module), pool));
      const Rows expected = original(up->module).value();
      if (actual.shape == expected.shape)
        folds.fold_up(sublayer, up_factors(actual, expected, up->module, folds));
    }
  }
  return folds;
}

}  // namespace bitfold
