#pragma once

#include <span>

#include "backends/cpu/sublayers/norm.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// From tokens to their first states. Rows are decoded where they are stored, so it holds no copy.
class Embedding {
 public:
  /// `spec` outlives it.
  Embedding(const ModelSpec& spec, const Weights& weights);

  /// A tied model may store its table under either name.
  static std::string stored_module(const ModelSpec& spec, const Checkpoint& checkpoint);

  const CodedMatrix& table() const { return table_; }
  size_t vocabulary_size() const { return table_.rows; }

  /// Throws if an id is out of range.
  void require_known(std::span<const Token> tokens) const;
  /// The tokens lie within the model's context.
  void look_up(std::span<const Token> tokens, size_t first_position, Floats states) const;

 private:
  void add_positions(std::span<const Token> tokens, size_t first_position, Floats hidden) const;
  void look_up_for_layers(std::span<const Token> tokens, ConstFloats hidden, Floats own) const;

  struct ForLayers {
    CodedMatrix table;
    LinearPtr projection;
    Norm norm;
  };

  const ModelSpec& spec_;
  Runtime& runtime_;
  std::string model_;
  CodedMatrix table_;
  std::optional<CodedMatrix> positions_;
  /// The first type's row, or zeros.
  Matrix token_type_;
  std::optional<Norm> norm_;
  std::optional<ForLayers> for_layers_;
};

}  // namespace bitfold
