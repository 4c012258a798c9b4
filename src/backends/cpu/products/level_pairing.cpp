#include "backends/cpu/products/level_pairing.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace bitfold {
namespace {

/// The smallest, if none is within the limit.
const IntegerLevels& best_within(LevelChoices choices, int limit) {
  return *std::prev(std::ranges::upper_bound(choices.subspan(1), limit, {}, &IntegerLevels::largest_code));
}

}  // namespace

LevelPairing pair_levels(LevelChoices activations, std::span<const LevelChoices> weights,
                         ByteProducts products) {
  // Where two products are added in 16 bits, the weights are also shifted to be unsigned, which doubles them.
  const int largest_product = products == ByteProducts::Paired ? INT16_MAX / 4 : INT8_MAX * INT8_MAX;
  constexpr double kTolerance = 0.0075;

  LevelPairing best{nullptr, {}};
  for (const LevelChoices choices : weights) best.weights.push_back(&choices.back());
  double least_error = kTolerance * kTolerance;
  for (const IntegerLevels& activation : activations) {
    LevelPairing pairing{&activation, {}};
    double error = 0;
    for (const LevelChoices choices : weights) {
      pairing.weights.push_back(&best_within(choices, largest_product / activation.largest_code));
      error = std::max(error, activation.error + pairing.weights.back()->error);
    }
    if (error >= least_error) continue;
    least_error = error;
    best = pairing;
  }
  return best;
}

std::optional<int> narrowed_pair_limit(const LevelPairing& pairing, size_t width, ByteProducts products) {
  constexpr double kTolerance = 0.0095;
  if (pairing.activations != nullptr) return std::nullopt;
  int limit = 2 * INT8_MAX;
  double weight_error = 0;
  for (const IntegerLevels* weights : pairing.weights) {
    if (weights->codes.size() > 16) return std::nullopt;
    if (products == ByteProducts::Paired) limit = std::min(limit, INT16_MAX / (2 * weights->largest_code));
    weight_error = std::max(weight_error, weights->error);
  }
  const double usual_peak = std::sqrt(2 * std::log(static_cast<double>(width))) - 0.3;  // in deviations
  const double step = usual_peak * std::max(1.0 / INT8_MAX, std::numbers::sqrt2 / limit);
  return step * step / 12 + weight_error < kTolerance * kTolerance ? std::optional(limit) : std::nullopt;
}

}  // namespace bitfold
