#pragma once

#include <limits>
#include <string>
#include <vector>

#include "engine/grammar.h"
#include "engine/logit_processor.h"
#include "engine/sampler.h"
#include "text/tokenizer.h"

namespace bitfold {

struct GenerationSettings {
  static constexpr size_t kNoLimit = std::numeric_limits<size_t>::max();

  /// A limit that the user has `asked` for overrules the model's own, which may only lower the `usual` one.
  void limit_tokens(std::optional<size_t> asked, size_t usual);
  /// The most new tokens that may follow a prompt of this length. Throws if `max_length` leaves no room.
  size_t max_tokens_after(size_t prompt_length) const;

  Sampling sampling;
  LogitRules rules{};
  std::vector<Token> end_tokens;
  /// The token that completes one of these is the last.
  std::vector<std::string> stop_strings{};
  size_t max_tokens = kNoLimit;
  /// Of the prompt and the new tokens together.
  size_t max_length = kNoLimit;
  /// Ids from here on are never chosen: an embedding often has spare rows, unknown to the tokenizer.
  size_t vocabulary_size = kNoLimit;
  /// Spells the tokens for `stop_strings`.
  const Tokenizer* tokenizer = nullptr;
  /// What the text must match. That alone then says where it ends, short of a limit.
  std::shared_ptr<const Grammar> grammar{};
};

/// Greedy, up to any end token that the model's files name. `tokenizer` may be null, and is not copied.
GenerationSettings plain_generation(const fs::path& folder, const Tokenizer* tokenizer);

/// The same, with what transformers takes from generation_config.json, or from config.json if that is
/// missing. Throws Unsupported for a setting that would change the text and is not implemented.
GenerationSettings default_generation(const fs::path& folder, const Tokenizer* tokenizer);

/// Only the sampling of that, which is never Unsupported.
Sampling default_sampling(const fs::path& folder);

}  // namespace bitfold
