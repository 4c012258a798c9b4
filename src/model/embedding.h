#pragma once

#include <span>

#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// From tokens to the residual stream. Rows are decoded where they are stored, so it holds no copy.
class Embedding {
 public:
  Embedding(const ModelSpec& spec, const Weights& weights);

  /// A tied model may store its table under either name.
  static std::string stored_module(const ModelSpec& spec, const Checkpoint& checkpoint);

  const CodedMatrix& table() const { return table_; }
  size_t vocabulary_size() const { return table_.rows; }

  /// Throws if an id is out of range.
  void require_known(std::span<const Token> tokens) const;
  /// The tokens lie within the model's context.
  void look_up(std::span<const Token> tokens, size_t first_position, Floats vectors) const;

 private:
  std::string model_;
  CodedMatrix table_;
  float scale_;
  std::optional<CodedMatrix> positions_;
};

}  // namespace bitfold
