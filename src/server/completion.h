#pragma once

#include <functional>
#include <string>
#include <vector>

#include "engine/continuation.h"
#include "engine/scheduler.h"
#include "server/completion_request.h"
#include "server/stop_strings.h"

namespace bitfold::server {

/// The model's own log probability, before any penalty, bias, temperature or filter.
struct Logprob {
  Token token;
  float value;
};

struct ScoredToken {
  Token token;
  std::optional<float> logprob{};  ///< a prompt's first token has none
  std::vector<Logprob> likeliest{};
  size_t offset = 0;  ///< in characters, within the choice's text
};

/// What one step adds to a choice.
struct Delta {
  std::string text;
  std::vector<ScoredToken> scores;
  size_t generated = 0;
  const char* finish_reason = nullptr;
};

/// One choice of a request: it samples, decodes the text, and knows when to stop.
class Completion final : public Task {
 public:
  Completion(const ServedModel& model, const CompletionRequest& request, size_t index,
             std::function<void(Delta)> emit);

  std::span<const Token> prompt() const override { return prompt_.tokens; }
  void read(size_t first, ConstFloats hidden) override;
  bool generates() const override { return !continuation_.finish(); }
  size_t top_logits() const override { return request_.logprobs ? 0 : continuation_.top_logits(); }
  Token choose(std::span<float> logits) override;
  std::optional<Draw> next_draw() override {
    return request_.logprobs ? std::nullopt : continuation_.next_draw();
  }
  bool accept(Token token) override;

 private:
  ScoredToken score(Token token, std::span<const float> logits) const;
  void score_prompt(size_t first, ConstFloats hidden);
  Delta echo();

  const ServedModel& model_;
  const CompletionRequest& request_;
  const Prompt& prompt_;
  std::function<void(Delta)> emit_;
  Continuation continuation_;
  TextStream text_;
  StopStrings stops_;
  std::vector<ScoredToken> prompt_scores_;
  std::optional<ScoredToken> chosen_score_;
  size_t characters_ = 0;
};

}  // namespace bitfold::server
