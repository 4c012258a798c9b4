#include "backends/integer_levels.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

namespace bitfold {
namespace {

/// Rounds the centroids with the largest at `reach`, then fits the scale by least squares.
IntegerLevels fit(const Codebook& codebook, double reach, int limit) {
  const double factor = reach / std::max(-codebook.centroids.front(), codebook.centroids.back());
  IntegerLevels levels{.codes = std::vector<int16_t>(codebook.centroids.size())};
  double centroid_power = 0;
  double code_power = 0;
  double correlation = 0;
  for (size_t k = 0; k < codebook.centroids.size(); ++k) {
    const double centroid = codebook.centroids[k];
    const double probability = codebook.probabilities.empty() ? 1 : codebook.probabilities[k];
    const int code = std::clamp(static_cast<int>(std::lrint(centroid * factor)), -limit, limit);
    levels.codes[k] = static_cast<int16_t>(code);
    levels.largest_code = std::max(levels.largest_code, std::abs(code));
    centroid_power += probability * centroid * centroid;
    code_power += probability * code * code;
    correlation += probability * centroid * code;
  }
  levels.scale = static_cast<float>(correlation / code_power);
  levels.error = 1 - correlation * correlation / (centroid_power * code_power);
  return levels;
}

std::vector<IntegerLevels> search(const Codebook& codebook) {
  // Reaching past the limit clips the rarest centroids, and buys a finer step for all the others.
  constexpr int kTrialsPerCode = 16;
  constexpr int kFurthestReach = 170;
  std::vector<IntegerLevels> choices;
  for (int trial = kTrialsPerCode; trial <= kFurthestReach * kTrialsPerCode; ++trial) {
    IntegerLevels next = fit(codebook, static_cast<double>(trial) / kTrialsPerCode, INT8_MAX);
    if (choices.empty() || next.error < choices.back().error) {
      if (!choices.empty() && choices.back().largest_code == next.largest_code) choices.pop_back();
      choices.push_back(std::move(next));
    }
  }
  return choices;
}

std::vector<IntegerLevels> choices_for(const Codebook& codebook) {
  const auto is_int8 = [](float value) {
    return value == std::trunc(value) && value >= INT8_MIN && value <= INT8_MAX;
  };
  if (!std::ranges::all_of(codebook.centroids, is_int8)) return search(codebook);
  IntegerLevels own{.scale = 1};
  for (const float centroid : codebook.centroids) own.codes.push_back(static_cast<int16_t>(centroid));
  own.largest_code = std::max<int>(-own.codes.front(), own.codes.back());
  return {own};
}

}  // namespace

// A search takes milliseconds, and a model's hundreds of layers share a few codebooks.
LevelChoices int8_levels(const Codebook& codebook) {
  static std::mutex mutex;
  static std::map<std::pair<std::vector<float>, std::vector<double>>, std::vector<IntegerLevels>> known;
  const std::scoped_lock lock(mutex);
  std::vector<IntegerLevels>& choices = known[{codebook.centroids, codebook.probabilities}];
  if (choices.empty()) choices = choices_for(codebook);
  return choices;
}

IntegerLevels finest_levels(const Codebook& codebook, int limit) { return fit(codebook, limit, limit); }

}  // namespace bitfold
