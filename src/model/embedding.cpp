#include "model/embedding.h"

#include <fmt/core.h>

#include "bitfold/error.h"
#include "weights/decode.h"

namespace bitfold {

Embedding::Embedding(const ModelSpec& spec, const Weights& weights)
    : model_(weights.checkpoint().path().string()),
      table_(weights.table(stored_module(spec, weights.checkpoint()), spec.hidden)),
      scale_(spec.embedding_scale) {
  if (!spec.positions) return;
  positions_ = weights.table(*spec.positions, spec.hidden);
  if (positions_->rows == spec.context) return;
  throw Error(model_,
              fmt::format("{} has {} positions, but the config gives it {}", *spec.positions,
                          positions_->rows, spec.context),
              "check that the weights and the config belong to one model");
}

std::string Embedding::stored_module(const ModelSpec& spec, const Checkpoint& checkpoint) {
  const auto is_stored = [&](const std::string& module) {
    return checkpoint.find(module + ".weight") != nullptr ||
           checkpoint.find(module + ".weight_packed") != nullptr;
  };
  return spec.head.is_tied && !is_stored(spec.embedding) && is_stored(HeadSpec::kModule) ? HeadSpec::kModule
                                                                                         : spec.embedding;
}

void Embedding::require_known(std::span<const Token> tokens) const {
  for (const Token token : tokens) {
    if (token >= 0 && static_cast<size_t>(token) < vocabulary_size()) continue;
    throw Error(model_,
                fmt::format("{} has no row for token id {}, which is out of range", table_.name, token),
                fmt::format("use ids from 0 to {}, from this model's own tokenizer", vocabulary_size() - 1));
  }
}

void Embedding::look_up(std::span<const Token> tokens, size_t first_position, Floats vectors) const {
  require_known(tokens);
  std::vector<float> position(vectors.columns);
  for (size_t i = 0; i < tokens.size(); ++i) {
    decode_rows(table_, tokens[i], vectors.slice_rows(i, 1));
    if (positions_) decode_rows(*positions_, first_position + i, {position.data(), 1, position.size()});
    float* vector = vectors.row(i).data();
#pragma omp simd
    for (size_t j = 0; j < vectors.columns; ++j) vector[j] = vector[j] * scale_ + position[j];
  }
  if (table_.release) table_.release();  // one row can map megabytes, and a tied head holds the table already
}

}  // namespace bitfold
