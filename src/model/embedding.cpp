#include "model/embedding.h"

#include <fmt/core.h>

namespace bitfold {
namespace {

/// A tied model may store its table under either name.
const Tensor& table_of(const Checkpoint& checkpoint, const DecoderConfig& config) {
  const std::string name = config.prefix + "embed_tokens.weight";
  const Tensor* head = checkpoint.find("lm_head.weight");
  return config.tied_head && head != nullptr && checkpoint.find(name) == nullptr ? *head
                                                                                 : checkpoint.at(name);
}

}  // namespace

Embedding::Embedding(const Checkpoint& checkpoint, const DecoderConfig& config)
    : table_(table_of(checkpoint, config)) {
  table_.expect_dense_float().expect_shape({std::max<size_t>(table_.rows(), 1), config.hidden});
}

void Embedding::require_known(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token >= 0 && static_cast<size_t>(token) < vocabulary_size()) continue;
    table_.fail(fmt::format("has no row for token id {}, which is out of range", token),
                fmt::format("use ids from 0 to {}, from this model's own tokenizer", vocabulary_size() - 1));
  }
}

void Embedding::look_up(std::span<const Token> tokens, Floats vectors) const {
  require_known(tokens);
  for (size_t i = 0; i < tokens.size(); ++i) table_.read_rows(tokens[i], vectors.row(i));
}

}  // namespace bitfold
