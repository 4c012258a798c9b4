#include "engine/speculation.h"

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"

namespace bitfold {
namespace {

constexpr double kLearningRate = 0.1;

/// A running mean that one long wait, or a slow first time, hardly moves.
void follow_time(double& mean, double seconds) {
  mean = mean == 0 ? seconds : std::min(mean, 2 * seconds);
  mean = std::lerp(mean, std::min(seconds, 2 * mean), kLearningRate);
}

}  // namespace

void StepCosts::observe(size_t tokens, double seconds) {
  if (tokens == 1) return follow_time(step_seconds_, seconds);
  // Bounded, so that a bad spell cannot stop drafting, and with it these observations, for good.
  constexpr double kLeastShare = 0.05;
  constexpr double kMostShare = 0.75;
  if (step_seconds_ == 0) return;
  const double share = (seconds / step_seconds_ - 1) / static_cast<double>(tokens - 1);
  token_share_ = std::lerp(token_share_, std::clamp(share, kLeastShare, kMostShare), kLearningRate);
}

Speculation::Speculation(std::unique_ptr<Drafter> drafter) : drafter_(std::move(drafter)) {
  for (size_t i = 0; i < odds_.size(); ++i)
    odds_[i] = static_cast<double>(i + 1) / (Drafter::kConfidences + 1);
}

void Speculation::learn(std::span<const Token> text) {
  for (size_t i = 0; i < guesses_.size() && guessed_at_ + i < text.size(); ++i) {
    const bool was_right = guesses_[i].token == text[guessed_at_ + i];
    double& odds = odds_[guesses_[i].confidence];
    odds = std::lerp(odds, was_right ? 1.0 : 0.0, kLearningRate);
    if (!was_right) break;
  }
  guesses_.clear();
  guessed_at_ = text.size();
}

// It goes on while that raises the tokens to be expected for the time, which is counted in steps of one
// token.
std::vector<Token> Speculation::draft(std::vector<Token>& text, size_t most, size_t streams,
                                      const StepCosts& costs) {
  constexpr double kMargin = 1.15;
  learn(text);
  if (costs.step_seconds() == 0) return {};
  const double guessing = guess_seconds_ / costs.step_seconds();
  const double checking = costs.token_share();
  auto tokens = static_cast<double>(streams);
  double time = 1 + (tokens - 1) * checking;
  double chance = 1;
  const auto pays = [&](double more_tokens, double more_time) {
    return more_tokens * time > kMargin * more_time * tokens;
  };

  for (double odds = 1; text.size() < guessed_at_ + most;) {
    // The next guess is taken to be as good as the last.
    if (!guesses_.empty() && !pays(chance * odds, guessing + checking)) break;
    const Stopwatch stopwatch;
    const std::optional<Drafter::Guess> guess = drafter_->guess(text, guessed_at_);
    if (!guess) break;
    follow_time(guess_seconds_, stopwatch.seconds());
    guesses_.push_back(*guess);
    time += guessing;
    odds = odds_[guess->confidence];
    chance *= odds;
    if (!pays(chance, checking)) break;
    text.push_back(guess->token);
    tokens += chance;
    time += checking;
  }
  std::vector<Token> draft(text.begin() + static_cast<ptrdiff_t>(guessed_at_), text.end());
  text.resize(guessed_at_);
  return draft;
}

}  // namespace bitfold
