// A model as data: which tensors it has, and what is done with them. The back ends, calibration, `verify` and
// `compare` all walk this, and none of them knows a family by name.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "architectures/activation.h"
#include "architectures/rope.h"

namespace bitfold {

enum class NormKind {
  Rms,
  Layer,  ///< subtracts the mean first, and adds a bias last
};

struct NormSpec {
  std::string module;
  size_t width;
  float epsilon;
  NormKind kind = NormKind::Rms;
  /// Is added to each stored weight.
  float weight_offset = 0;

  bool operator==(const NormSpec&) const = default;
};

/// Projections of one input. Their outputs lie side by side.
struct LinearSpec {
  struct Part {
    std::string module;
    size_t out_features;

    bool operator==(const Part&) const = default;
  };

  size_t in_features;
  std::vector<Part> parts;
  /// A stored bias is applied either way.
  bool requires_bias = false;
  /// The weights are stored as [inputs, outputs].
  bool transposed = false;

  std::vector<size_t> stored_shape(const Part& part) const {
    return transposed ? std::vector{in_features, part.out_features}
                      : std::vector{part.out_features, in_features};
  }

  bool operator==(const LinearSpec&) const = default;
};

/// Causal attention. The sublayer's first projection gives every query head, then the keys, then the values.
struct AttentionSpec {
  static constexpr size_t kNoWindow = SIZE_MAX;

  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  float score_scale = 1 / std::sqrt(static_cast<float>(head_dim));
  /// How many positions a token sees, its own included.
  size_t window = kNoWindow;
  /// An index into `ModelSpec::ropes`.
  std::optional<size_t> rope{};
  /// RMS norms of each head, before RoPE.
  std::optional<NormSpec> query_norm{};
  std::optional<NormSpec> key_norm{};

  bool operator==(const AttentionSpec&) const = default;
};

struct MlpSpec {
  Activation activation;
  /// The first half of the projection is activated, and multiplies the second.
  bool is_gated;

  bool operator==(const MlpSpec&) const = default;
};

/// hidden += output_norm(output(inner_norm(body(input(norm(hidden))))))
struct SublayerSpec {
  NormSpec norm;
  LinearSpec input;
  std::variant<AttentionSpec, MlpSpec> body;
  std::optional<NormSpec> inner_norm{};
  LinearSpec output;
  std::optional<NormSpec> output_norm{};

  bool operator==(const SublayerSpec&) const = default;
};

using LayerSpec = std::vector<SublayerSpec>;

struct HeadSpec {
  static constexpr const char* kModule = "lm_head";

  /// The config names a class with a head, so a missing one is an error.
  bool is_promised = false;
  /// If none is stored, the embedding serves.
  bool is_tied = false;

  bool operator==(const HeadSpec&) const = default;
};

struct ModelSpec {
  size_t hidden = 0;
  size_t context = 0;

  std::string embedding{};
  float embedding_scale = 1;
  /// A table with a row for each position, which is added to the embedding.
  std::optional<std::string> positions{};
  std::vector<Rope> ropes{};
  std::vector<LayerSpec> layers{};
  NormSpec final_norm{};
  HeadSpec head{};

  /// What comes before a layer's number in the names of its tensors.
  std::string layer_stem{};
  /// The endings of tensors that tools save, and that are no weights.
  std::vector<std::string> leftovers{};

  // These two come from the checkpoint's tensors.
  /// It was saved without the model that would wrap it, so every tensor is its own.
  bool is_bare = false;
  size_t stored_layers = 0;

  /// Of the layers, in order.
  std::vector<const LinearSpec*> linears() const;
  /// Every one, in order.
  std::vector<const NormSpec*> norms() const;

  bool operator==(const ModelSpec&) const = default;
};

}  // namespace bitfold
