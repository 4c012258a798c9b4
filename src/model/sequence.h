#pragma once

#include <algorithm>
#include <memory>

#include "backends/stack.h"

namespace bitfold {

/// What a model has read of one text.
class Sequence {
 public:
  explicit Sequence(std::unique_ptr<Cache> cache) : cache_(std::move(cache)) {}

  size_t length() const { return length_; }
  /// Forgets all but the first `length` tokens, and keeps the memory.
  void rewind(size_t length) { length_ = std::min(length_, length); }

 private:
  friend class Decoder;

  std::unique_ptr<Cache> cache_;
  size_t length_ = 0;
};

}  // namespace bitfold
