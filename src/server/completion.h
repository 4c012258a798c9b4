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
  Reply reply{};
  std::vector<ScoredToken> scores{};
  const char* finish_reason = nullptr;
};

/// A request's tokens, where a prompt counts once for all its choices.
struct Usage {
  explicit Usage(const CompletionRequest& request);

  size_t prompt = 0;
  size_t cached = 0;
  size_t generated = 0;
  size_t reasoning = 0;
};

/// One choice of a request: it samples, decodes the text, and knows when to stop.
class Completion final : public Task {
 public:
  Completion(const ServedModel& model, const CompletionRequest& request, size_t index, Usage& usage,
             std::function<void(Delta)> emit);

  std::span<const Token> prompt() const override { return prompt_.tokens; }
  bool reads_prompt() const override {
    return (request_.echo && request_.logprobs) || request_.generation.max_tokens == 0;
  }
  void read(size_t first, ConstFloats hidden) override;
  std::string_view cache_scope() const override { return request_.cache_scope; }
  void begin(size_t cached_tokens) override { usage_.cached += is_first_choice_ ? cached_tokens : 0; }
  bool generates() const override { return !continuation_.finish(); }
  size_t room() const override { return continuation_.room(); }
  size_t top_logits() const override { return request_.logprobs ? 0 : continuation_.top_logits(); }
  Token choose(std::span<float> logits) override;
  std::optional<Draw> next_draw() override {
    return request_.logprobs ? std::nullopt : continuation_.next_draw();
  }
  bool accept(Token token) override;

 private:
  ScoredToken score(Token token, std::span<const float> logits) const;
  void score_prompt(size_t first, ConstFloats hidden);
  /// What comes before the first token.
  Delta opening();

  const ServedModel& model_;
  const CompletionRequest& request_;
  const Prompt& prompt_;
  bool is_first_choice_;
  Usage& usage_;
  std::function<void(Delta)> emit_;
  Continuation continuation_;
  ReplyParser parser_;
  StopStrings stops_;
  std::vector<ScoredToken> prompt_scores_;
  std::optional<ScoredToken> chosen_score_;
  size_t characters_ = 0;
  bool has_called_ = false;
};

}  // namespace bitfold::server
