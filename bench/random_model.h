// Checkpoints with random weights: of published shapes for benchmarks, and of awkward ones for tests.
#pragma once

#include <string>
#include <vector>

#include "containers/tensor.h"

namespace bitfold {

struct ModelShape {
  std::string model_type = "llama";
  size_t layers = 0;
  size_t hidden = 0;
  size_t intermediate = 0;
  size_t heads = 0;
  size_t kv_heads = 0;
  size_t head_dim = 0;
  size_t vocabulary = 0;
  bool tied = false;
  size_t context = 8192;
  DType dtype = DType::BF16;
  /// No "model." prefix and no head.
  bool bare = false;
  /// Members to add to config.json, as the text of a JSON object.
  std::string more_config = "{}";
};

std::vector<TensorSpec> tensors_of(const ModelShape& shape);

/// Creates `folder` with bell-shaped weights that keep activations near 1. So are the
/// weights of norms.
void write_random_tensors(const fs::path& folder, const std::vector<TensorSpec>& tensors, uint64_t seed = 0);

/// The same, with a config.json that transformers accepts.
void write_random_model(const fs::path& folder, const ModelShape& shape, uint64_t seed = 0);

/// With weights of zero in sparse files, which take no time and no space: for dry runs.
void write_sparse_model(const fs::path& folder, const ModelShape& shape);

}  // namespace bitfold
