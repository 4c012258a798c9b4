#pragma once

#include <functional>
#include <memory>

#include "text/vocabulary.h"

namespace bitfold {

/// The "model" of tokenizer.json: from words to tokens.
class WordModel {
 public:
  /// Appends a word's tokens. It serves one thread, and may reuse its memory from word to word.
  using Encode = std::function<void(std::string_view word, std::vector<Token>& tokens)>;

  enum class Kind { Bpe, WordPiece, Unigram };

  /// Refuses any other.
  static Kind kind_of(const JsonView& model);
  /// The vocabulary and the merges are those of `model`; `options` has its other keys.
  static std::unique_ptr<const WordModel> read(const JsonView& model, const JsonView& options);

  virtual ~WordModel() = default;

  virtual const Vocabulary& vocabulary() const = 0;
  /// What stands for text that the vocabulary lacks.
  virtual std::optional<Token> unknown() const = 0;
  virtual Encode encoder() const = 0;
};

}  // namespace bitfold
