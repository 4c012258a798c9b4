#pragma once

#include <optional>

#include "model/batch.h"
#include "model/rms_norm.h"

namespace bitfold {

/// What lies between a layer's q, k, v and its o_proj: head norms, RoPE, the cache and attention itself.
class Attention {
 public:
  /// `module` is the layer's "self_attn".
  Attention(const DecoderConfig& config, size_t layer, const std::string& module, const Weights& weights);

  /// From `batch.qkv`, which it rotates in place, to `batch.attended`. Tokens before `first_wanted` are only
  /// cached.
  void apply(Batch& batch, size_t first_wanted) const;

 private:
  friend class DeviceStack;

  void rotate_and_cache(Batch& batch, size_t kv_head, size_t first_token, size_t count) const;
  void attend(Batch& batch, size_t kv_head, size_t first_token, size_t count) const;

  const DecoderConfig& config_;
  size_t layer_;
  Runtime& runtime_;
  std::optional<RmsNorm> query_norm_;
  std::optional<RmsNorm> key_norm_;
};

}  // namespace bitfold
