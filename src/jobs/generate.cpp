#include "jobs/generate.h"

#include <algorithm>

#include "bitfold/error.h"

namespace bitfold {

size_t PrefixCache::reusable(std::span<const Token> prompt) const {
  if (prompt.empty()) return 0;
  return std::ranges::mismatch(tokens_, prompt.first(prompt.size() - 1)).in1 - tokens_.begin();
}

std::span<const Token> PrefixCache::rewind_for(std::span<const Token> prompt) {
  tokens_.resize(reusable(prompt));
  sequence_.rewind(length());
  return prompt.subspan(length());
}

ConstFloats PrefixCache::advance(std::span<const Token> tokens) {
  const ConstFloats hidden = decoder_.advance(sequence_, tokens);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  return hidden;
}

Generator::Generator(PrefixCache& cache, std::span<const Token> prompt, GenerationSettings settings)
    : cache_(cache),
      logits_(std::min(cache.decoder().head().out_features(), settings.vocabulary_size)),
      // The last token is never run, so it needs no place in the context.
      continuation_(std::move(settings), prompt, cache.decoder().context() + 1,
                    cache.decoder().runtime().isa) {
  if (prompt.empty()) throw UsageError("the prompt", "it has no tokens", "give some text to continue");
  cache.decoder().require_context(prompt.size(), "the prompt");
  const std::span<const Token> rest = cache.rewind_for(prompt);
  pending_.assign(rest.begin(), rest.end());
}

std::optional<Token> Generator::next(FunctionRef<bool()> should_stop) {
  if (finish()) return std::nullopt;
  Decoder& decoder = cache_.decoder();
  ConstFloats hidden;
  while (!pending_.empty()) {
    stopped_ = should_stop();
    if (stopped_) return std::nullopt;
    const auto count = static_cast<ptrdiff_t>(std::min(decoder.batch_tokens(), pending_.size()));
    hidden = cache_.advance({pending_.begin(), pending_.begin() + count});
    pending_.erase(pending_.begin(), pending_.begin() + count);
  }
  // Asking for all logits at first keeps the making of a screen out of the wait for the first token.
  decoder.best_logits(hidden, continuation_.length() == 0 ? 0 : continuation_.contenders(), logits_);
  const Token token = continuation_.choose(logits_);
  if (continuation_.is_end(token)) return std::nullopt;
  pending_ = {token};
  return token;
}

Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit) {
  PrefixCache cache(decoder);
  return generate(cache, prompt, settings, emit, [] { return false; });
}

Finish generate(PrefixCache& cache, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit, FunctionRef<bool()> should_stop) {
  Generator generator(cache, prompt, settings);
  while (const std::optional<Token> token = generator.next(should_stop)) emit(*token);
  return *generator.finish();
}

}  // namespace bitfold
