#pragma once

#include <optional>
#include <span>

#include "base/progress.h"
#include "jobs/corpus/corpus.h"
#include "model/decoder.h"
#include "model/score.h"

namespace bitfold {

/// The text to score.
struct ScoredText {
  /// Without one, it is a short text of ours.
  std::optional<fs::path> file;
  /// Tokens in a window: by default 2048, or the model's limit.
  std::optional<size_t> context;
  std::optional<size_t> max_tokens;

  size_t context_for(const Decoder& model) const;
  /// `folder` holds the tokenizer.
  std::vector<Window> windows(const Decoder& model, const fs::path& folder) const;
};

struct Evaluation {
  struct Comparison {
    double reference_perplexity;
    /// The mean of KL(reference ‖ model), in nats a token.
    double kl;
    /// The share of positions at which both models rank the same token first.
    double top1_agreement;
  };

  /// Nothing for a model with no head.
  std::optional<double> perplexity;
  /// How many were scored: all of each window but its first.
  size_t tokens;
  std::optional<Comparison> comparison;
  /// Stands in for the perplexity and the comparison, if either model has no head.
  std::optional<StateDistance> states;
};

/// Throws unless the tokenizers in two folders have the same tokens, and cut the text of `sample` alike.
void require_same_tokenizer(const fs::path& model, const fs::path& reference, const Window& sample);

/// `reference` may be null, if the model has a head.
Evaluation evaluate(Decoder& model, Decoder* reference, std::span<const Window> windows, Reporter& reporter);

/// One run of a reference, to score many models against. Logits would take tens of gigabytes, so it keeps the
/// final hidden states, in a file, and applies the head again. It borrows `reference` and `windows`.
class ReferenceOutputs {
 public:
  ReferenceOutputs(Decoder& reference, std::span<const Window> windows, fs::path file, Reporter& reporter);

  /// The reference's own scores.
  const Evaluation& own() const { return own_; }
  /// As `evaluate` would.
  Evaluation score(Decoder& model, Reporter& reporter) const;

 private:
  const Decoder& reference_;
  std::span<const Window> windows_;
  fs::path file_;
  Evaluation own_{};
};

}  // namespace bitfold
