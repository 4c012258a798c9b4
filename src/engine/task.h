#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "backends/draw.h"
#include "base/matrix.h"
#include "text/token.h"

namespace bitfold {

/// What becomes of one sequence: its prompt is read, and then it may be continued a token at a time.
class Task {
 public:
  virtual ~Task() = default;

  /// Not empty. It stays valid for the life of the task.
  virtual std::span<const Token> prompt() const = 0;
  /// If not, `read` is never called, and the engine may skip work that only it needs.
  virtual bool reads_prompt() const { return true; }
  /// The final hidden states of the prompt's tokens from `first` on. They come in order.
  virtual void read(size_t /*first*/, ConstFloats /*hidden*/) {}
  /// It shares cached text only with tasks of the same scope, which stays valid like the prompt.
  virtual std::string_view cache_scope() const { return {}; }
  /// Comes before anything is run, and says how many of the prompt's tokens will not have to be.
  virtual void begin(size_t /*cached_tokens*/) {}

  /// False if the task ends with its prompt.
  virtual bool generates() const { return false; }
  /// The most tokens that it may yet accept, as far as that is known.
  virtual size_t room() const { return 1; }
  /// How many of the largest logits `choose` looks at. 0: all of them.
  virtual size_t top_logits() const { return 0; }
  /// The next token. May overwrite `logits`.
  virtual Token choose(std::span<float> /*logits*/) { return 0; }
  /// What a back end may do in place of `choose`, if that needs nothing else of the logits.
  virtual std::optional<Draw> next_draw() { return std::nullopt; }
  /// Takes the token that was chosen or drawn, and says whether another is wanted.
  virtual bool accept(Token /*token*/) { return false; }
};

}  // namespace bitfold
