// A step that runs several tokens reads the weights once, so checking a guess costs a fraction of a step.
//
// A guess never chooses anything. Each token is drawn as it would have been without one, from the same random
// numbers, and a guess that equals it has merely computed the next token's logits early.
#pragma once

#include <array>
#include <vector>

#include "engine/drafter.h"

namespace bitfold {

/// What steps have lately taken on this model and machine.
class StepCosts {
 public:
  void observe(size_t tokens, double seconds);

  /// Of a step of one token, or 0 until there has been one.
  double step_seconds() const { return step_seconds_; }
  /// The share of that which each further token adds.
  double token_share() const { return token_share_; }

 private:
  double step_seconds_ = 0;
  double token_share_ = 0.2;
};

/// Decides how far one text's guesses are worth checking, by how often such guesses have been right.
class Speculation {
 public:
  explicit Speculation(std::unique_ptr<Drafter> drafter);

  /// Up to `most` tokens to follow `text`, in a step that serves `streams`. It leaves `text` as it was.
  std::vector<Token> draft(std::vector<Token>& text, size_t most, size_t streams, const StepCosts& costs);
  void retire() { drafter_->retire(); }

 private:
  void learn(std::span<const Token> text);

  std::unique_ptr<Drafter> drafter_;
  std::array<double, Drafter::kConfidences> odds_;
  /// The last may have been left out of the draft, but the text shows whether it was right all the same.
  std::vector<Drafter::Guess> guesses_;
  size_t guessed_at_ = 0;
  double guess_seconds_ = 0;
};

}  // namespace bitfold
