#pragma once

#include <span>
#include <vector>

#include "jobs/continuation.h"
#include "model/decoder.h"

namespace bitfold {

/// A Sequence that knows its tokens, so that a prompt which starts as the last one did is not run again.
class PrefixCache {
 public:
  explicit PrefixCache(Decoder& decoder) : decoder_(decoder), sequence_(decoder.new_sequence()) {}

  Decoder& decoder() const { return decoder_; }
  size_t length() const { return tokens_.size(); }

  /// How much of `prompt` need not be run. That never includes its last token, whose output is needed.
  size_t reusable(std::span<const Token> prompt) const;
  /// Forgets all but that, and returns the rest of `prompt`.
  std::span<const Token> rewind_for(std::span<const Token> prompt);
  /// As `Decoder::advance`.
  ConstFloats advance(std::span<const Token> tokens);

 private:
  Decoder& decoder_;
  Sequence sequence_;
  std::vector<Token> tokens_;
};

/// Continues a prompt, a token at a time. It borrows `cache`, and reuses what that holds.
class Generator {
 public:
  Generator(PrefixCache& cache, std::span<const Token> prompt, GenerationSettings settings);

  /// Nothing once it has finished; an end token is not returned. `should_stop` is asked before the token, and
  /// before each batch of the prompt.
  std::optional<Token> next(FunctionRef<bool()> should_stop);
  std::optional<Finish> finish() const { return stopped_ ? Finish::Stopped : continuation_.finish(); }

 private:
  PrefixCache& cache_;
  std::vector<float> logits_;
  Continuation continuation_;
  std::vector<Token> pending_;
  bool stopped_ = false;
};

/// Continues `prompt`, and hands each token but an end token to `emit` as soon as it is chosen.
Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit);

/// The same, reusing what `cache` holds. `should_stop` is asked before each token, and each batch of the
/// prompt.
Finish generate(PrefixCache& cache, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit, FunctionRef<bool()> should_stop);

}  // namespace bitfold
