#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"

namespace bitfold {

/// The tensors of `checkpoint` that are neither a weight of `modules` nor stand in the place of one.
std::vector<const Tensor*> tensors_outside(const Checkpoint& checkpoint,
                                           std::span<const CompressedModule> modules);

/// `pack_shards`, with the groups in the model's order.
std::vector<Shard> pack_in_model_order(std::vector<std::vector<TensorSpec>> groups, const std::string& stem,
                                       uint64_t max_bytes = kMaxShardBytes);

/// The files that a plan leads to.
struct OutputLayout {
  /// With `headers_only`, no tensor's data is read.
  OutputLayout(const Checkpoint& source, const Plan& plan, bool headers_only);

  /// The source's tensors that pass through uncompressed.
  std::vector<const Tensor*> kept;
  std::string stem;
  std::vector<Shard> shards;
};

}  // namespace bitfold
