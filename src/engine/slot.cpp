#include "engine/slot.h"

#include <algorithm>
#include <utility>

namespace bitfold {

Slot::Slot(Task& task)
    : task_(task),
      text_(task.prompt().begin(), task.prompt().end()),
      delivered_(task.reads_prompt() ? 0 : text_.size()),
      is_worth_keeping_(task.generates()) {}

PrefixCache::Query Slot::query() const {
  const size_t reusable = delivered_ < task_.prompt().size() ? delivered_ : text_.size() - 1;
  return {std::span(text_).first(reusable), text_.size(), task_.cache_scope()};
}

std::span<const Token> Slot::next_tokens() const {
  const auto stop = snapshots_.upper_bound(cached_tokens());
  return stop == snapshots_.end() ? unread() : unread().first(*stop - cached_tokens());
}

void Slot::rethrow_failure() const {
  if (failure_) std::rethrow_exception(failure_);
}

void Slot::fail(std::exception_ptr failure) {
  failure_ = std::move(failure);
  done_ = true;
}

void Slot::attempt(FunctionRef<void()> work) {
  try {
    work();
  } catch (...) {
    fail(std::current_exception());
  }
}

void Slot::extend(Token token) {
  done_ = !task_.accept(token);
  if (!done_) text_.push_back(token);
}

/// Hands the task those of the latest states that belong to its prompt, and that it has not had before.
void Slot::deliver(ConstFloats states) {
  const size_t end = std::min(cached_tokens(), task_.prompt().size());
  if (end <= delivered_) return;
  const size_t first = std::exchange(delivered_, end);
  task_.read(first, states.slice_rows(first - (cached_tokens() - states.rows), end - first));
}

}  // namespace bitfold
