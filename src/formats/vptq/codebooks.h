#pragma once

#include <optional>
#include <span>

#include "formats/vptq/nearest.h"

namespace bitfold::vptq {

/// The longest vector that is quantized.
constexpr size_t kLongestVector = 32;

/// One band's centroids, a row each. `residual` has no rows where the codec has none.
struct Codebooks {
  Matrix main;
  Matrix residual;
};

struct Choice {
  uint16_t main = 0;
  uint16_t residual = 0;
};

/// Rounds vectors to the sum of a centroid and a residual centroid. The nearest centroid is often not in the
/// best pair, so each of the `beam` nearest is tried with its own best residual.
class VectorRounder {
 public:
  /// Borrows the codebooks, which must not change meanwhile.
  VectorRounder(const Codebooks& codebooks, size_t beam, Runtime& runtime);

  /// Leaves the rounding error in `vector`.
  Choice round(std::span<float> vector) const;

 private:
  Choice choose(std::span<const float> vector) const;

  const Codebooks& codebooks_;
  size_t beam_;
  Nearest main_;
  std::optional<Nearest> residual_;
};

}  // namespace bitfold::vptq
