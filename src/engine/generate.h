#pragma once

#include <deque>
#include <span>
#include <vector>

#include "engine/continuation.h"
#include "engine/engine.h"

namespace bitfold {

/// Continues one prompt, a token at a time.
class Generator final : private Task {
 public:
  Generator(Engine& engine, std::span<const Token> prompt, GenerationSettings settings);

  /// Nothing once it has finished; an end token is not returned. `should_stop` is asked before the token, and
  /// before each batch of the prompt.
  std::optional<Token> next(FunctionRef<bool()> should_stop);
  /// Nothing while it has more tokens to give.
  std::optional<Finish> finish() const;
  /// Those of the prompt that did not have to be run.
  size_t cached_tokens() const { return cached_tokens_; }

 private:
  std::span<const Token> prompt() const override { return prompt_; }
  bool reads_prompt() const override { return false; }
  void begin(size_t cached_tokens) override { cached_tokens_ = cached_tokens; }
  bool generates() const override { return true; }
  size_t room() const override { return continuation_.room(); }
  size_t top_logits() const override;
  Token choose(std::span<float> logits) override { return continuation_.choose(logits); }
  std::optional<Draw> next_draw() override { return continuation_.next_draw(); }
  bool accept(Token token) override;

  Engine& engine_;
  std::vector<Token> prompt_;
  Continuation continuation_;
  Slot slot_;
  /// A step may choose several.
  std::deque<Token> chosen_;
  size_t cached_tokens_ = 0;
  bool stopped_ = false;
};

/// Continues `prompt`, and hands each token but an end token to `emit` as soon as it is chosen.
Finish generate(Engine& engine, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit);

/// The same, in an engine that drafts nothing and keeps nothing.
Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit);

}  // namespace bitfold
