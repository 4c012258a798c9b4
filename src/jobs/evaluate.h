#pragma once

#include <optional>
#include <span>

#include "base/progress.h"
#include "jobs/corpus.h"
#include "model/decoder.h"

namespace bitfold {

struct Evaluation {
  struct Comparison {
    double reference_perplexity;
    /// The mean of KL(reference ‖ model), in nats a token.
    double kl;
    /// The share of positions at which both models rank the same token first.
    double top1_agreement;
  };

  double perplexity;
  /// How many were scored: all of each window but its first.
  size_t tokens;
  std::optional<Comparison> comparison;
};

/// `reference` may be null.
Evaluation evaluate(Decoder& model, Decoder* reference, std::span<const Window> windows, Reporter& reporter);

}  // namespace bitfold
