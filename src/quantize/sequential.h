// Rounding in sequence. Two streams pass through the model: the original's, and that of the model as it has
// been rounded so far. Each matrix is asked for the original's outputs from the inputs that it will really
// get, so that it makes up for part of the errors before it. Qronos, GPTAQ and QEP are forms of this.
#pragma once

#include <set>

#include "base/communicator.h"
#include "base/progress.h"
#include "model/weights.h"
#include "quantize/statistics.h"
#include "text/token.h"

namespace bitfold {

/// Encodes `target`, which has a row for each output, and leaves in `rounded` what that decodes to. An
/// embedding has no statistics unless it is the head too.
using RoundModule = FunctionRef<void(const std::string& module, const Tensor& target,
                                     const InputStatistics* statistics, Floats rounded)>;

struct Sequencing {
  std::span<const Window> text;
  std::set<std::string> modules;
  /// An eighth of the text is kept out of the statistics, for tuning to be judged on.
  bool holds_out;
  /// They divide the text, and the matrices that read one input. Each module is rounded by just one.
  Communicator& ranks;
  /// The streams are saved here now and then. A pass that finds them starts there.
  fs::path folder;
};

/// Memory holds one sublayer, and for each token both streams and that sublayer's inner vector.
void round_in_sequence(const Weights& weights, const Sequencing& job, Progress& progress, RoundModule round);

/// Whether the embedding is the head too. Any other's columns all cost the same.
bool is_tied(const Weights& weights);
InputStatistics tied_statistics(const InputStatistics& head);

}  // namespace bitfold
