#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "backends/stack.h"
#include "text/token.h"

namespace bitfold {

/// What a model has read of one text.
class Sequence {
 public:
  explicit Sequence(std::unique_ptr<Cache> cache) : cache_(std::move(cache)) {}

  std::span<const Token> tokens() const { return tokens_; }
  size_t length() const { return tokens_.size(); }
  /// Says how long the text will be, which some models must know from its first token on.
  void expect(size_t length) { expected_length_ = length; }

  /// A copy that shares this one's memory.
  Sequence fork() const {
    Sequence copy(cache_->fork());
    copy.tokens_ = tokens_;
    copy.is_long_ = is_long_;
    return copy;
  }

  /// Makes where it stands a place that the next `rewind` can go back to, even if the cache forgets.
  void save() {
    saved_ = cache_->fork();
    saved_length_ = length();
  }

  /// How many tokens `rewind` would keep.
  size_t reach(size_t length) const {
    length = std::min(length, tokens_.size());
    return length >= cache_->shortest() ? length : saved_ && saved_length_ <= length ? saved_length_ : 0;
  }

  /// Keeps as many of the first `length` tokens as it can.
  void rewind(size_t length) {
    tokens_.resize(reach(length));
    if (saved_ && saved_length_ == tokens_.size()) cache_ = std::move(saved_);
    saved_.reset();
    cache_->rewind(tokens_.size());
  }

 private:
  friend class Decoder;

  std::unique_ptr<Cache> cache_;
  std::vector<Token> tokens_;
  size_t expected_length_ = 0;
  /// As `Run::is_long`, for what the cache holds.
  bool is_long_ = false;
  std::unique_ptr<Cache> saved_;
  size_t saved_length_ = 0;
};

/// How many tokens two texts start with alike.
inline size_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return std::ranges::mismatch(a, b).in1 - a.begin();
}

}  // namespace bitfold
