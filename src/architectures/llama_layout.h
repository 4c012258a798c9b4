// Llama's config keys and tensor names, which most later families keep.
#pragma once

#include "architectures/config_reading.h"

namespace bitfold {

struct LlamaLayout {
  /// transformers' values for the keys that a family's configs may leave out. 0: as Llama derives it.
  struct Defaults {
    size_t context;
    double epsilon = 1e-6;
    size_t heads = 0;  ///< 0: the key is required
    size_t head_dim = 0;
    size_t kv_heads = 0;
    size_t intermediate = 0;  ///< 0: the key is required
  };

  struct MlpNames {
    std::string_view gate = "gate_proj";
    std::string_view up = "up_proj";
    std::string_view down = "down_proj";
  };

  struct Experts {
    size_t count;
    size_t chosen;
    size_t width;
    Activation activation;
    std::string_view router = "mlp.gate";
    std::string_view list = "mlp.experts";
    MlpNames names{};
  };

  LlamaLayout(const JsonView& config, std::string name_prefix, const Defaults& defaults);

  /// With no layers yet, and no RoPE.
  ModelSpec model(const JsonView& config, bool tied_by_default) const;
  /// With the first RoPE, and no biases.
  SublayerSpec attention(size_t layer) const;
  /// Gives it norms of its queries and its keys.
  void add_head_norms(size_t layer, SublayerSpec& attention) const;
  SublayerSpec mlp(size_t layer, Activation activation) const;
  /// With no dense path.
  SublayerSpec mixture(size_t layer, const Experts& experts) const;
  /// Reads how many there are, under either of transformers' names, and how many a token takes.
  Experts experts(const JsonView& config, size_t usual_count, std::string_view chosen_key,
                  size_t usual_chosen, size_t width, Activation activation) const;

  // Names are relative to the layer.
  PathSpec gated_mlp(size_t layer, std::string_view name, size_t width, Activation activation,
                     const MlpNames& names) const;
  NormSpec norm(size_t layer, std::string_view name, size_t width) const;
  std::string module(size_t layer, std::string_view name) const;

  std::string prefix;
  size_t layers;
  size_t hidden;
  size_t intermediate;
  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  size_t context;
  float epsilon;
  float norm_offset = 0;
};

/// Of a sublayer that has them.
inline AttentionSpec& heads_of(SublayerSpec& attention) {
  return std::get<AttentionSpec>(attention.dense->body);
}

inline void set_biases(PathSpec& path, bool has_biases) {
  path.input.requires_bias = path.output.requires_bias = has_biases;
}

}  // namespace bitfold
