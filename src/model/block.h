#pragma once

#include <optional>

#include "model/attention.h"

namespace bitfold {

/// One transformer layer. It can be built and run without the others.
class Block {
 public:
  /// `config` must outlive the block.
  Block(const DecoderConfig& config, size_t layer, const Weights& weights);

  /// Updates the residual stream, one row for each token of `batch`. Tokens before `first_wanted` only leave
  /// their keys and values, which is all that a prompt needs of its last block.
  void apply(Floats hidden, Batch& batch, size_t first_wanted = 0) const;

 private:
  friend class DeviceStack;

  Block(const DecoderConfig& config, size_t layer, const Weights& weights, const std::string& module);

  Runtime& runtime_;
  Activation activation_;
  RmsNorm attention_norm_;
  LinearPtr qkv_;
  Attention attention_;
  std::optional<RmsNorm> attention_sub_norm_;
  LinearPtr output_;
  RmsNorm mlp_norm_;
  LinearPtr gate_up_;
  std::optional<RmsNorm> mlp_sub_norm_;
  LinearPtr down_;
};

}  // namespace bitfold
