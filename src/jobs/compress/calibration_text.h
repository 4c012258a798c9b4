#pragma once

#include <optional>

#include "base/progress.h"
#include "formats/effort.h"
#include "jobs/corpus/corpus.h"
#include "model/weights.h"

namespace bitfold {

struct CalibrationRequest {
  /// What was asked for, or the default.
  size_t tokens_at(Effort effort) const;

  /// Without one, the model writes its own text.
  std::optional<fs::path> file;
  std::optional<size_t> tokens;
  /// For `varied_text`: how much of it comes from the file, if the model can write the rest.
  double file_share = 0.5;
  bool folds = true;
};

/// At most `request.tokens` tokens: windows spread evenly over the file, or sampled with `seed`. A model that
/// cannot write reads a short text of ours.
std::vector<Window> calibration_text(const Weights& weights, const CalibrationRequest& request, uint64_t seed,
                                     Reporter& reporter);

struct CalibrationText {
  /// Any run of them is a fair mix.
  std::vector<Window> windows;
  /// Nothing may be fitted to these.
  std::vector<Window> held_out{};
  size_t file_tokens = 0;

  size_t tokens() const;
};

/// A Hessian fits a narrow text so closely that the gain is lost on any other. So this mixes the file with
/// the model's own.
CalibrationText varied_text(const Weights& weights, const CalibrationRequest& request, Effort effort,
                            uint64_t seed,
                            FunctionRef<std::vector<Window>(size_t tokens, uint64_t seed)> sample);

/// Throws what `calibration_text` would, but reads no weights. It does use up a pipe.
void require_calibration_text(const Weights& weights, const CalibrationRequest& request);

}  // namespace bitfold
