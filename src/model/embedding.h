#pragma once

#include <span>

#include "base/matrix.h"
#include "model/config.h"
#include "text/token.h"

namespace bitfold {

/// The table of token vectors, read where it is mapped.
class Embedding {
 public:
  Embedding(const Checkpoint& checkpoint, const DecoderConfig& config);

  const Tensor& table() const { return table_; }
  size_t vocabulary_size() const { return table_.rows(); }

  /// Throws if an id is out of range.
  void require_known(std::span<const Token> tokens) const;
  void look_up(std::span<const Token> tokens, Floats vectors) const;

 private:
  Tensor table_;
};

}  // namespace bitfold
