#pragma once

#include <limits>
#include <span>
#include <vector>

#include "model/decoder.h"
#include "model/sampler.h"
#include "text/tokenizer.h"

namespace bitfold {

struct GenerationSettings {
  Sampling sampling;
  std::vector<Token> end_tokens;
  size_t max_tokens = std::numeric_limits<size_t>::max();
  /// Ids from here on are never chosen: an embedding often has spare rows that the tokenizer knows nothing
  /// of.
  size_t vocabulary_size = std::numeric_limits<size_t>::max();
};

/// The model's own settings: sampling from generation_config.json, and every end token that any of its files
/// names. `tokenizer` may be null.
GenerationSettings default_generation(const fs::path& folder, const Tokenizer* tokenizer);

enum class Finish { EndToken, MaxTokens, ContextFull };

/// Continues `prompt`, and hands each token but an end token to `emit` as soon as it is chosen.
Finish generate(Decoder& decoder, std::span<const Token> prompt, const GenerationSettings& settings,
                FunctionRef<void(Token)> emit);

}  // namespace bitfold
