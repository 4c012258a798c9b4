#include "engine/generate.h"

#include <algorithm>
#include <array>

#include "bitfold/error.h"

namespace bitfold {

Generator::Generator(Slot& slot, std::span<const Token> prompt, GenerationSettings settings)
    : slot_(slot),
      prompt_(prompt.begin(), prompt.end()),
      engine_(slot.decoder(), std::min(slot.decoder().head().out_features(), settings.vocabulary_size),
              {slot.decoder().batch_tokens(), slot.decoder().batch_tokens()}),
      // The last token is never run, so it needs no place in the context.
      continuation_(std::move(settings), prompt, slot.decoder().context() + 1, slot.decoder().runtime().isa) {
  if (prompt.empty()) throw UsageError("the prompt", "it has no tokens", "give some text to continue");
  slot.decoder().require_context(prompt.size(), "the prompt");
  slot.start(*this);
}

std::optional<Token> Generator::next(FunctionRef<bool()> should_stop) {
  if (finish()) return std::nullopt;
  for (chosen_.reset(); !chosen_; slot_.rethrow_failure()) {
    stopped_ = should_stop();
    if (stopped_) return std::nullopt;
    engine_.step(std::array{&slot_});
  }
  return continuation_.is_end(*chosen_) ? std::nullopt : chosen_;
}

// Asking for all logits at first keeps the making of a screen out of the wait for the first token.
size_t Generator::top_logits() const { return continuation_.length() == 0 ? 0 : continuation_.top_logits(); }

bool Generator::accept(Token token) {
  continuation_.append(token);
  chosen_ = token;
  return !continuation_.finish();
}

Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit) {
  Slot slot(decoder);
  return generate(slot, prompt, settings, emit, [] { return false; });
}

Finish generate(Slot& slot, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit, FunctionRef<bool()> should_stop) {
  Generator generator(slot, prompt, settings);
  while (const std::optional<Token> token = generator.next(should_stop)) emit(*token);
  return *generator.finish();
}

}  // namespace bitfold
