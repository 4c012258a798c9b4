#pragma once

#include <span>
#include <vector>

#include "engine/continuation.h"
#include "engine/engine.h"

namespace bitfold {

/// Continues one prompt, a token at a time. It borrows `slot`, and reuses what that has cached.
class Generator final : private Task {
 public:
  Generator(Slot& slot, std::span<const Token> prompt, GenerationSettings settings);

  /// Nothing once it has finished; an end token is not returned. `should_stop` is asked before the token, and
  /// before each batch of the prompt.
  std::optional<Token> next(FunctionRef<bool()> should_stop);
  std::optional<Finish> finish() const { return stopped_ ? Finish::Stopped : continuation_.finish(); }

 private:
  std::span<const Token> prompt() const override { return prompt_; }
  bool reads_prompt() const override { return false; }
  bool generates() const override { return true; }
  size_t top_logits() const override;
  Token choose(std::span<float> logits) override { return continuation_.choose(logits); }
  std::optional<Draw> next_draw() override { return continuation_.next_draw(); }
  bool accept(Token token) override;

  Slot& slot_;
  std::vector<Token> prompt_;
  Engine engine_;
  Continuation continuation_;
  std::optional<Token> chosen_;
  bool stopped_ = false;
};

/// Continues `prompt`, and hands each token but an end token to `emit` as soon as it is chosen.
Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit);

/// The same, reusing what `slot` has cached.
Finish generate(Slot& slot, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit, FunctionRef<bool()> should_stop);

}  // namespace bitfold
