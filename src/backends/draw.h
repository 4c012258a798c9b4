#pragma once

#include <cstddef>
#include <cstdint>

namespace bitfold {

/// One choice of a token, for a back end to make where the logits are. The filters are those of `Sampling`,
/// but keep all of the tokens that tie at their edge.
struct Draw {
  static constexpr size_t kMostTopK = 128;
  static constexpr size_t kMostTokens = size_t{1} << 20;
  /// What a draw gives if a logit is NaN or infinite.
  static constexpr int32_t kFailed = -1;

  float temperature;
  size_t top_k;
  float top_p;
  float min_p;
  uint64_t seed;
};

}  // namespace bitfold
