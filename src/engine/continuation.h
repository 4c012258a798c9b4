#pragma once

#include <optional>
#include <span>
#include <string>

#include "engine/generation_settings.h"

namespace bitfold {

/// `EndToken` also stands for a token that completes one of the model's stop strings, or a grammar.
enum class Finish { EndToken, MaxTokens, ContextFull, Stopped };

/// Chooses the tokens that follow one prompt, and knows which is the last. Its owner runs the model.
class Continuation {
 public:
  /// The prompt and the new tokens together stay within `context`.
  Continuation(GenerationSettings settings, std::span<const Token> prompt, size_t context, Isa isa);
  Continuation(const Continuation&) = delete;
  Continuation& operator=(const Continuation&) = delete;

  /// How many of the model's largest logits can affect the next choice. 0: all of them.
  size_t top_logits() const { return match_ ? 0 : processor_.top_logits(settings_.sampling.top_logits()); }
  /// Overwrites `logits`.
  Token choose(std::span<float> logits);
  std::optional<Draw> next_draw() {
    return processor_.is_idle() && !match_ ? sampler_.next_draw() : std::nullopt;
  }
  /// Follows either of those.
  void append(Token token);

  /// An end token is no part of the text.
  bool is_end(Token token) const;
  /// How many tokens were chosen.
  size_t length() const { return processor_.new_tokens(); }
  /// How many more may be.
  size_t room() const { return std::min(max_tokens_, room_in_context_) - length(); }
  std::optional<Finish> finish() const;

 private:
  /// Adds the token to `tail_`, and tells whether a stop string ends within it.
  bool completes_stop_string(Token token);

  GenerationSettings settings_;
  size_t max_tokens_;
  size_t room_in_context_;
  LogitProcessor processor_;
  Sampler sampler_;
  std::optional<GrammarMatch> match_;
  /// As much of the text's end as a stop string could start in. That may be in the prompt.
  std::string tail_;
  bool has_ended_ = false;
};

}  // namespace bitfold
