#include "engine/generate.h"

#include <array>

#include "bitfold/error.h"

namespace bitfold {

Generator::Generator(Engine& engine, std::span<const Token> prompt, GenerationSettings settings)
    : engine_(engine),
      prompt_(prompt.begin(), prompt.end()),
      // The last token is never run, so it needs no place in the context.
      continuation_(std::move(settings), prompt, engine.context() + 1, engine.decoder().runtime().isa),
      slot_(*this) {
  engine.decoder().head();
  if (prompt.empty()) throw UsageError("the prompt", "it has no tokens", "give some text to continue");
  engine.require_context(prompt.size(), "the prompt");
}

std::optional<Token> Generator::next(FunctionRef<bool()> should_stop) {
  while (!finish()) {
    stopped_ = should_stop();
    if (stopped_) {
      engine_.release(slot_);
      break;
    }
    if (chosen_.empty()) {
      engine_.step(std::array{&slot_});
      slot_.rethrow_failure();
    }
    if (chosen_.empty()) continue;
    const Token token = chosen_.front();
    chosen_.pop_front();
    return token;
  }
  return std::nullopt;
}

std::optional<Finish> Generator::finish() const {
  return stopped_ ? Finish::Stopped : chosen_.empty() ? continuation_.finish() : std::nullopt;
}

// Asking for all logits at first keeps the making of a screen out of the wait for the first token.
size_t Generator::top_logits() const { return continuation_.length() == 0 ? 0 : continuation_.top_logits(); }

bool Generator::accept(Token token) {
  continuation_.append(token);
  if (!continuation_.is_end(token)) chosen_.push_back(token);
  return !continuation_.finish();
}

Finish generate(Engine& engine, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit) {
  Generator generator(engine, prompt, settings);
  while (const std::optional<Token> token = generator.next([] { return false; })) emit(*token);
  return *generator.finish();
}

Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit) {
  Engine engine(decoder, {.vocabulary_size = settings.vocabulary_size});
  return generate(engine, prompt, settings, emit);
}

}  // namespace bitfold
