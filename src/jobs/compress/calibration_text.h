#pragma once

#include <optional>

#include "base/progress.h"
#include "jobs/corpus/corpus.h"
#include "model/weights.h"

namespace bitfold {

struct CalibrationRequest {
  static constexpr size_t kDefaultTokens = 32768;

  /// Without one, the model writes its own text.
  std::optional<fs::path> file;
  size_t tokens = kDefaultTokens;
};

/// At most `request.tokens` tokens: windows spread evenly over the file, or sampled with `seed`.
std::vector<Window> calibration_text(const Weights& weights, const CalibrationRequest& request, uint64_t seed,
                                     Reporter& reporter);

/// Throws what `calibration_text` would, but reads no weights. It does use up a pipe.
void require_calibration_text(const Weights& weights, const CalibrationRequest& request);

}  // namespace bitfold
