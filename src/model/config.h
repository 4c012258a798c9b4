#pragma once

#include <string>
#include <vector>

#include "bitfold/reporter.h"
#include "containers/checkpoint.h"
#include "model/rope.h"

namespace bitfold {

enum class Activation { Silu, SquaredRelu };

/// A Llama-style decoder, from its config.json and the names of its tensors.
struct DecoderConfig {
  /// Throws Unsupported, by name, for an architecture or a setting that the decoder does not implement.
  explicit DecoderConfig(const Checkpoint& checkpoint);

  bool operator==(const DecoderConfig&) const = default;

  /// The config decides how many layers run, as in transformers, which also says what it leaves out.
  void warn_of_unused_layers(std::string_view model, Reporter& reporter) const;

  size_t query_width() const { return heads * head_dim; }
  size_t key_width() const { return kv_heads * head_dim; }

  /// "model.", or nothing for a bare decoder.
  std::string prefix;
  size_t layers;
  /// How many the weights have.
  size_t stored_layers;
  size_t hidden;
  size_t intermediate;
  size_t heads;
  size_t kv_heads;
  size_t head_dim;
  float norm_epsilon;
  Activation activation;
  Rope rope;
  /// For each layer, how many positions a token sees.
  std::vector<size_t> windows;

  bool qkv_bias;
  bool output_bias;
  bool mlp_bias;
  /// Qwen3: each head of q and k is normalised.
  bool head_norms;
  /// BitNet: the inputs of o_proj and down_proj are normalised.
  bool sub_norms;
  bool tied_head;
  /// The config names a class with a head, so a missing one is an error.
  bool promises_head;
};

}  // namespace bitfold
