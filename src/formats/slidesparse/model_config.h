// What config.json says of a model's quantization.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "containers/checkpoint.h"

namespace bitfold::slidesparse {

constexpr std::string_view kBitNet = "bitnet";
constexpr std::string_view kCompressedTensors = "compressed-tensors";

/// `quantization_config` or its like, if its `quant_method` is this one.
std::optional<JsonView> quantization_config(const Checkpoint& checkpoint, std::string_view method);

/// Whether the model was trained for ternary weights.
bool is_bitnet_model(const Checkpoint& checkpoint);

/// How a compressed-tensors config treats the inputs of its 8-bit weights.
enum class DeclaredInputs { PerToken, Unrounded, Static };

/// Throws unless the weights are symmetric 8-bit ones, scaled by row or by tensor.
DeclaredInputs parse_compressed_tensors(const JsonView& quantization);

/// A projection's inputs according to the config, since a slid width does not tell them.
std::optional<size_t> configured_columns(const Checkpoint& checkpoint, std::string_view module);

struct OutputWeights {
  DType dtype;
  bool one_scale;
  /// The linear modules that stay as they were, stored or not.
  std::vector<std::string> ignored;
  bool has_dense_experts = false;
};

/// Makes the folder's config.json describe the converted weights, as upstream's runtime expects.
void update_model_config(const fs::path& folder, const Checkpoint& source, const OutputWeights& weights);

}  // namespace bitfold::slidesparse
