#pragma once

#include <cmath>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace bitfold {

/// Rotary position embedding of a head's first `width` elements. Element i of their first half turns with
/// element i of their second.
struct Rope {
  std::vector<float> frequencies;
  float amplitude = 1;
  /// How many positions the frequencies were made for.
  size_t context = 0;
  /// A text of more tokens than that takes the long frequencies instead.
  size_t short_context = SIZE_MAX;
  std::vector<float> long_frequencies{};

  /// What the frequencies were made from, for a container that stores that.
  struct Origin {
    double theta = 0;
    std::string type = "default";
    double factor = 1;
    double original_context = 0;
    double beta_fast = 32;
    double beta_slow = 1;
  };
  Origin origin{};

  size_t width() const { return 2 * frequencies.size(); }

  /// Gives a position's cosines, and then its sines.
  void angles_at(size_t position, bool is_long, std::span<float> angles) const {
    for (size_t i = 0; i < frequencies.size(); ++i) {
      const float angle = static_cast<float>(position) * (is_long ? long_frequencies : frequencies)[i];
      angles[i] = amplitude * std::cos(angle);
      angles[frequencies.size() + i] = amplitude * std::sin(angle);
    }
  }

  bool operator==(const Rope& other) const {
    return frequencies == other.frequencies && amplitude == other.amplitude && context == other.context &&
           short_context == other.short_context && long_frequencies == other.long_frequencies;
  }
};

}  // namespace bitfold
