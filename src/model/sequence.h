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

  size_t length() const { return tokens_.size(); }
  /// Says how long the text will be, which some models must know from its first token on.
  void expect(size_t length) { expected_length_ = length; }

  /// If so, it can go back only to the start, and to where it was saved.
  bool forgets() const { return cache_->forgets(); }
  void save() { cache_->save(length()); }
  /// How many tokens `rewind` would keep.
  size_t reach(size_t length) const { return cache_->reach(std::min(length, tokens_.size())); }
  /// Keeps as many of the first `length` tokens as it can.
  void rewind(size_t length) {
    tokens_.resize(reach(length));
    cache_->rewind(tokens_.size());
  }

 private:
  friend class Decoder;

  std::unique_ptr<Cache> cache_;
  std::vector<Token> tokens_;
  size_t expected_length_ = 0;
  /// As `Run::is_long`, for what the cache holds.
  bool is_long_ = false;
};

}  // namespace bitfold
