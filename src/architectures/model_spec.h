// A model as data: which tensors it has, and what is done with them. The back ends, calibration, `verify` and
// `compare` all walk this, and none of them knows a family by name.
#pragma once

#include <string_view>

#include "architectures/rope.h"
#include "architectures/sublayer_spec.h"
#include "base/function_ref.h"

namespace bitfold {

/// A table whose rows are added to the embedding.
struct TableSpec {
  std::string module;
  size_t rows;

  bool operator==(const TableSpec&) const = default;
};

/// Each layer has an embedding of its own: (sqrt(width) * table + norm(projection(embedding))) / sqrt(2).
struct LayerEmbeddingsSpec {
  std::string table;
  size_t width;
  /// Gives `width` outputs for each layer, which are divided by the root of its inputs.
  LinearSpec projection;
  NormSpec norm;

  size_t columns() const { return projection.parts.front().out_features; }

  bool operator==(const LayerEmbeddingsSpec&) const = default;
};

struct HeadSpec {
  /// The config names a class with a head, so a missing one is an error.
  bool is_promised = false;
  /// If none is stored, the embedding serves.
  bool is_tied = false;
  /// If not 0, a logit becomes cap * tanh(logit / cap).
  float cap = 0;
  std::string module = "lm_head";
  /// Beside ternary layers, 16 bits would make it most of the model.
  bool suits_bytes = false;

  bool operator==(const HeadSpec&) const = default;
};

struct ModelSpec {
  size_t hidden = 0;
  /// A token's state is the residual stream, and then this many values that are carried from layer to layer:
  /// first the layers' own embeddings, and then keys and values that are shared.
  size_t carried = 0;
  size_t context = 0;

  std::string embedding{};
  float embedding_scale = 1;
  /// Its last rows are those of the context.
  std::optional<TableSpec> positions{};
  /// This token takes the row before those, and the positions after it close up.
  std::optional<size_t> unplaced_token{};
  /// Every token is of the first type.
  std::optional<TableSpec> token_types{};
  std::optional<NormSpec> embedding_norm{};
  std::optional<LayerEmbeddingsSpec> layer_embeddings{};
  std::vector<Rope> ropes{};
  std::vector<LayerSpec> layers{};
  std::optional<NormSpec> final_norm{};
  HeadSpec head{};

  /// What comes before a layer's number in the names of its tensors.
  std::string layer_stem{};
  /// The endings of tensors that tools save, and that nothing uses.
  std::vector<std::string> leftovers{};
  /// If there are any, a tensor that starts with none of them belongs to a part that is not run.
  std::vector<std::string> own_stems{};
  /// It is the text model of one that also sees or hears.
  bool is_multimodal = false;

  // These two come from the checkpoint's tensors.
  /// It was saved without the model that would wrap it, so every tensor is its own.
  bool is_bare = false;
  size_t stored_layers = 0;

  size_t state_width() const { return hidden + carried; }
  bool is_causal() const;
  /// A longer text turns by other frequencies, from its first token on.
  size_t short_context() const { return ropes.empty() ? SIZE_MAX : ropes.front().short_context; }
  /// Whether it is a leftover, or of a part that is not run.
  bool ignores(std::string_view tensor) const;

  /// In order, and without the head.
  std::vector<const LinearSpec*> linears() const;
  std::vector<const NormSpec*> norms() const;
  /// Those of the norms too, but not the biases of projections.
  std::vector<ArraySpec> arrays() const;

  /// For a checkpoint that has other names than the usual ones.
  void edit_linears(FunctionRef<void(LinearSpec&)> edit);
  void edit_norms(FunctionRef<void(NormSpec&)> edit);

  bool operator==(const ModelSpec&) const = default;
};

}  // namespace bitfold
