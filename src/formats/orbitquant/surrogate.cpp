#include "formats/orbitquant/surrogate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/cpu/products/input_rounding.h"

namespace bitfold::orbitquant {
namespace {

constexpr int kLargestByte = std::numeric_limits<int8_t>::max();
constexpr int kLargestWord = std::numeric_limits<int16_t>::max();
static_assert(kMaxIntegerWidth * kLargestByte <= static_cast<size_t>(InputRounding::kMaxTotalMagnitude));

/// How often each index occurs. A normal distribution is close enough for weighing errors.
std::vector<double> cell_probabilities(const Codebook& codebook, size_t width) {
  std::vector<double> probabilities;
  double below = 0;
  for (const float boundary : codebook.boundaries) {
    const double cumulative = std::erfc(-boundary * std::sqrt(static_cast<double>(width) / 2)) / 2;
    probabilities.push_back(cumulative - below);
    below = cumulative;
  }
  probabilities.push_back(1 - below);
  return probabilities;
}

/// Rounds the centroids with the largest at `reach`, then fits the scale by least squares.
Surrogate fit(const Codebook& codebook, const std::vector<double>& probabilities, double reach, int limit) {
  const double factor = reach / std::max(-codebook.centroids.front(), codebook.centroids.back());
  Surrogate surrogate{.codes = std::vector<int16_t>(probabilities.size())};
  double centroid_power = 0;
  double code_power = 0;
  double correlation = 0;
  for (size_t k = 0; k < probabilities.size(); ++k) {
    const double centroid = codebook.centroids[k];
    const int code = std::clamp(static_cast<int>(std::lrint(centroid * factor)), -limit, limit);
    surrogate.codes[k] = static_cast<int16_t>(code);
    surrogate.largest_code = std::max(surrogate.largest_code, std::abs(code));
    centroid_power += probabilities[k] * centroid * centroid;
    code_power += probabilities[k] * code * code;
    correlation += probabilities[k] * centroid * code;
  }
  surrogate.scale = static_cast<float>(correlation / code_power);
  surrogate.error = 1 - correlation * correlation / (centroid_power * code_power);
  return surrogate;
}

const Surrogate& best_within(const Surrogates& surrogates, int limit) {
  return *std::prev(std::ranges::upper_bound(surrogates, limit, {}, &Surrogate::largest_code));
}

}  // namespace

Surrogates find_surrogates(const Codebook& codebook, size_t width) {
  // Reaching past the limit clips the rarest centroids, and buys a finer step for all the others.
  constexpr int kTrialsPerCode = 16;
  constexpr int kFurthestReach = 170;
  const std::vector<double> probabilities = cell_probabilities(codebook, width);
  Surrogates surrogates;
  for (int trial = kTrialsPerCode; trial <= kFurthestReach * kTrialsPerCode; ++trial) {
    Surrogate next = fit(codebook, probabilities, static_cast<double>(trial) / kTrialsPerCode, kLargestByte);
    if (surrogates.empty() || next.error < surrogates.back().error) {
      if (!surrogates.empty() && surrogates.back().largest_code == next.largest_code) surrogates.pop_back();
      surrogates.push_back(std::move(next));
    }
  }
  return surrogates;
}

Surrogate fine_surrogate(const Codebook& codebook, size_t width) {
  const size_t allowance = static_cast<size_t>(InputRounding::kMaxTotalMagnitude) / width;
  const auto limit = static_cast<int>(std::min<size_t>(allowance, kLargestWord));
  return fit(codebook, cell_probabilities(codebook, width), limit, limit);
}

Pairing pair_surrogates(const Surrogates& activations, std::span<const Surrogates* const> weights,
                        ByteProducts products) {
  // Where two products are added in 16 bits, the weights are also shifted to be unsigned, which doubles them.
  const int largest_product =
      products == ByteProducts::Paired ? kLargestWord / 4 : kLargestByte * kLargestByte;
  constexpr double kTolerance = 0.0075;

  Pairing best{nullptr, {}};
  for (const Surrogates* choices : weights) best.weights.push_back(&choices->back());
  double least_error = kTolerance * kTolerance;
  for (const Surrogate& activation : activations) {
    Pairing pairing{&activation, {}};
    double error = 0;
    for (const Surrogates* choices : weights) {
      pairing.weights.push_back(&best_within(*choices, largest_product / activation.largest_code));
      error = std::max(error, activation.error + pairing.weights.back()->error);
    }
    if (error >= least_error) continue;
    least_error = error;
    best = pairing;
  }
  return best;
}

std::optional<int> narrowed_pair_limit(const Pairing& pairing, size_t width, ByteProducts products) {
  constexpr double kTolerance = 0.0095;
  if (pairing.activations != nullptr) return std::nullopt;
  int limit = 2 * kLargestByte;
  double weight_error = 0;
  for (const Surrogate* weights : pairing.weights) {
    if (weights->codes.size() > 16) return std::nullopt;
    if (products == ByteProducts::Paired) limit = std::min(limit, kLargestWord / (2 * weights->largest_code));
    weight_error = std::max(weight_error, weights->error);
  }
  const double usual_peak = std::sqrt(2 * std::log(static_cast<double>(width))) - 0.3;  // in deviations
  const double step = usual_peak * std::max(1.0 / kLargestByte, std::numbers::sqrt2 / limit);
  return step * step / 12 + weight_error < kTolerance * kTolerance ? std::optional(limit) : std::nullopt;
}

}  // namespace bitfold::orbitquant
