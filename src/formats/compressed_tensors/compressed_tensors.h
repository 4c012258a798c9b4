// compressed-tensors' checkpoints of symmetric 8-bit weights. SlideSparse's runtime builds on that format.
#pragma once

#include "formats/scaled_rows_reader.h"

namespace bitfold::compressed_tensors {

constexpr std::string_view kMethod = "compressed-tensors";

/// Null if the checkpoint is not in this format.
std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint);

/// Tells `reader` what a config does to activations. Throws unless the weights are symmetric 8-bit ones,
/// scaled by row or by tensor.
void follow_config(const JsonView& quantization, ScaledRowsReader& reader);

struct OutputWeights {
  DType dtype;
  bool one_scale;
  /// The linear modules that stay as they were, stored or not.
  std::vector<std::string> ignored;
  bool has_dense_experts = false;
};

/// Makes the folder's config.json describe these weights, with activations that are rounded token by token.
void write_config(const fs::path& folder, const Checkpoint& source, const OutputWeights& weights);

}  // namespace bitfold::compressed_tensors
