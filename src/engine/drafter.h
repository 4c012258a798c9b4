#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/prefix_cache.h"

namespace bitfold {

/// Guesses how one text goes on, for far less than its model would take.
class Drafter {
 public:
  static constexpr size_t kConfidences = 8;

  struct Guess {
    Token token;
    /// Below `kConfidences`. Guesses of confidence c are right about (c + 1) / (kConfidences + 1) of the
    /// time.
    size_t confidence;
  };

  virtual ~Drafter() = default;

  /// The first `settled` tokens only ever grow. The rest are its guesses since they last did.
  virtual std::optional<Guess> guess(std::span<const Token> text, size_t settled) = 0;
  /// Comes last, unless the text is abandoned.
  virtual void retire() {}
};

/// Finds where the text's end came before, and guesses what followed it there.
std::unique_ptr<Drafter> ngram_drafter();

/// A small model that has the tokenizer of the one that it drafts for.
struct DraftModel {
  Decoder& decoder;
  /// Guesses are among so many tokens.
  size_t vocabulary_size;
  PrefixCache prefixes;
};

/// `model` and `scope` outlive it.
std::unique_ptr<Drafter> model_drafter(DraftModel& model, std::string_view scope);

}  // namespace bitfold
