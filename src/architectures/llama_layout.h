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
  };

  LlamaLayout(const JsonView& config, std::string name_prefix, const Defaults& defaults);

  /// With no layers yet, and no RoPE.
  ModelSpec model(const JsonView& config, bool tied_by_default) const;
  /// With the first RoPE, and no biases.
  SublayerSpec attention(size_t layer) const;
  SublayerSpec mlp(size_t layer, Activation activation) const;
  /// `name` is relative to the layer.
  NormSpec norm(size_t layer, std::string_view name, size_t width) const;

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

 private:
  std::string module(size_t layer, std::string_view name) const;
};

}  // namespace bitfold
