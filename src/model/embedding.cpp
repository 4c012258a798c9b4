#include "model/embedding.h"

#include <numbers>

#include <fmt/core.h>

#include "bitfold/error.h"
#include "model/byte_head.h"
#include "weights/decode.h"

namespace bitfold {
namespace {

constexpr size_t kRowsBetweenReleases = 8;

CodedMatrix load_table(const TableSpec& table, size_t columns, const Weights& weights) {
  CodedMatrix matrix = weights.table(table.module, columns);
  if (matrix.rows == table.rows) return matrix;
  throw Error(
      weights.checkpoint().path().string(),
      fmt::format("{} has {} rows, but the config gives it {}", table.module, matrix.rows, table.rows),
      "check that the weights and the config belong to one model");
}

}  // namespace

Embedding::Embedding(const ModelSpec& spec, const Weights& weights)
    : spec_(spec),
      runtime_(weights.runtime()),
      model_(weights.checkpoint().path().string()),
      table_(weights.table(stored_module(spec, weights.checkpoint()), spec.hidden)),
      token_type_(1, spec.hidden),
      norm_(optional_norm(spec.embedding_norm, weights, runtime_.isa)) {
  const auto* floats = table_.only_term<FloatTerm>();
  if (floats != nullptr && floats->stored && has_byte_head(spec, weights))
    table_.release = [stored = *floats->stored] { stored.release(); };
  if (spec.positions) positions_ = load_table(*spec.positions, spec.hidden, weights);
  if (spec.token_types) decode_rows(load_table(*spec.token_types, spec.hidden, weights), 0, token_type_);
  if (const std::optional<LayerEmbeddingsSpec>& own = spec.layer_embeddings) {
    for_layers_.emplace(ForLayers{load_table({own->table, table_.rows}, own->columns(), weights),
                                  weights.linear(own->projection), Norm(own->norm, weights, runtime_.isa)});
  }
}

std::string Embedding::stored_module(const ModelSpec& spec, const Checkpoint& checkpoint) {
  const auto is_stored = [&](const std::string& module) {
    return checkpoint.find(module + ".weight") != nullptr ||
           checkpoint.find(module + ".weight_packed") != nullptr;
  };
  return spec.head.is_tied && !is_stored(spec.embedding) && is_stored(spec.head.module) ? spec.head.module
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

void Embedding::look_up(std::span<const Token> tokens, size_t first_position, Floats states) const {
  require_known(tokens);
  const Floats hidden = states.slice_columns(0, spec_.hidden);
  for (size_t i = 0; i < tokens.size(); ++i) {
    decode_rows(table_, tokens[i], hidden.slice_rows(i, 1));
    // One row can map megabytes, and a tied head holds the table already.
    if (table_.release && (i % kRowsBetweenReleases == 0 || i + 1 == tokens.size())) table_.release();
    float* vector = hidden.row(i).data();
    const float* type = token_type_.values().data();
#pragma omp simd
    for (size_t j = 0; j < hidden.columns; ++j) vector[j] = vector[j] * spec_.embedding_scale + type[j];
  }
  if (positions_) add_positions(tokens, first_position, hidden);
  for (size_t i = 0; norm_ && i < tokens.size(); ++i) norm_->apply(hidden.row(i));
  if (for_layers_)
    look_up_for_layers(tokens, hidden, states.slice_columns(spec_.hidden, for_layers_->table.columns()));
}

void Embedding::add_positions(std::span<const Token> tokens, size_t first_position, Floats hidden) const {
  const size_t first_row = positions_->rows - spec_.context;
  Matrix position(1, spec_.hidden);
  for (size_t i = 0, next = first_row + first_position; i < tokens.size(); ++i) {
    const bool is_placed = spec_.unplaced_token != static_cast<size_t>(tokens[i]);
    decode_rows(*positions_, is_placed ? next++ : first_row - 1, position);
    vector_kernels(runtime_.isa).add(hidden.row(i), position.values().data());
  }
}

void Embedding::look_up_for_layers(std::span<const Token> tokens, ConstFloats hidden, Floats own) const {
  const CodedMatrix& table = for_layers_->table;
  const size_t width = spec_.layer_embeddings->width;
  const float projected_scale = 1 / std::sqrt(static_cast<float>(spec_.hidden));
  for_layers_->projection->apply(hidden, own);
  for_each_token(runtime_.pool, tokens.size(), [&](size_t i) {
    const std::span<float> values = own.row(i);
    for (float& value : values) value *= projected_scale;
    for (size_t first = 0; first < values.size(); first += width)
      for_layers_->norm.apply(values.subspan(first, width));
    Matrix row(1, values.size());
    decode_rows(table, tokens[i], row);
    vector_kernels(runtime_.isa)
        .add_scaled(values, row.values().data(), std::sqrt(static_cast<float>(width)));
    for (float& value : values) value /= std::numbers::sqrt2_v<float>;
  });
  if (table.release) table.release();
}

}  // namespace bitfold
