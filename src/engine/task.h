#pragma once

#include <optional>
#include <span>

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

  /// False if the task ends with its prompt.
  virtual bool generates() const { return false; }
  /// How many of the largest logits `choose` looks at. 0: all of them.
  virtual size_t top_logits() const { return 0; }
  /// The next token, or nothing to end the task. May overwrite `logits`.
  virtual std::optional<Token> choose(std::span<float> /*logits*/) { return std::nullopt; }
};

}  // namespace bitfold
