#pragma once

#include <exception>
#include <set>
#include <vector>

#include "engine/speculation.h"
#include "engine/task.h"

namespace bitfold {

/// A task's place in an Engine: its text, and while it is being stepped, the model's cache of that.
class Slot {
 public:
  /// `task` outlives the slot.
  explicit Slot(Task& task);

  size_t length() const { return text_.size(); }
  size_t cached_tokens() const { return sequence_ ? sequence_->length() : 0; }
  bool is_done() const { return done_; }
  /// Throws what ended the task, if the model or the task itself threw.
  void rethrow_failure() const;

 private:
  friend class Engine;

  /// The start of the text that need not be run. The last token's output is always needed.
  PrefixCache::Query query() const;
  std::span<const Token> unread() const { return std::span(text_).subspan(cached_tokens()); }
  /// As much of that as one step may take.
  std::span<const Token> next_tokens() const;
  void fail(std::exception_ptr failure);
  void attempt(FunctionRef<void()> work);
  void extend(Token token);
  void deliver(ConstFloats states);

  Task& task_;
  std::vector<Token> text_;  ///< the prompt, and then the chosen tokens
  size_t delivered_;         ///< how much of the prompt the task has read
  /// Only a text that is continued is likely to come again.
  bool is_worth_keeping_;
  bool has_begun_ = false;
  bool done_ = false;
  std::exception_ptr failure_;

  std::optional<Sequence> sequence_;
  /// The lengths at which the prefix cache is to be given the sequence.
  std::set<size_t> snapshots_;
  std::optional<Speculation> speculation_;
};

}  // namespace bitfold
