#include "formats/slidesparse/model_config.h"

#include "base/json/json.h"
#include "containers/modules.h"
#include "formats/config_keys.h"
#include "formats/slidesparse/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr std::string_view kUseDense = "use the dense model that it was made from";

/// Each of these changes what the weights mean, or how they are stored.
void refuse_extensions(const JsonView& quantization) {
  if (const auto transforms = quantization.find("transform_config");
      transforms && !transforms->value().empty()) {
    transforms->fail("rotates weights or activations, which bitfold does not follow", kUseDense);
  }
  const std::optional<JsonView> sparsity = quantization.find("sparsity_config");
  if (sparsity && sparsity->string_or("format", "dense") != "dense") {
    sparsity->at("format").fail("is not dense, the only one that bitfold reads", kUseDense);
  }
}

void require_eight_bit_weights(const JsonView& weights) {
  const std::string strategy = weights.string_or("strategy", "tensor");
  if (weights.count_or("num_bits", 8) != 8 || !weights.boolean_or("symmetric", true) ||
      (strategy != "channel" && strategy != "tensor")) {
    weights.fail("are not symmetric 8-bit weights with a scale for each channel or tensor", kUseDense);
  }
}

DeclaredInputs inputs_of(const JsonView& group) {
  const std::optional<JsonView> inputs = group.find("input_activations");
  if (!inputs) return DeclaredInputs::Unrounded;
  const bool per_token = inputs->count_or("num_bits", 8) == 8 && inputs->boolean_or("dynamic", false) &&
                         inputs->boolean_or("symmetric", true) &&
                         inputs->string_or("strategy", "token") == "token";
  return per_token ? DeclaredInputs::PerToken : DeclaredInputs::Static;
}

Json config_group(const char* target, const std::string& type, bool one_scale) {
  const auto scheme = [&](const char* strategy, bool dynamic) {
    return Json{
        {"num_bits", 8}, {"type", type}, {"symmetric", true}, {"dynamic", dynamic}, {"strategy", strategy}};
  };
  return {{"targets", Json::array({target})},
          {"weights", scheme(one_scale ? "tensor" : "channel", false)},
          {"input_activations", scheme("token", true)}};
}

Json compressed_tensors_config(const OutputWeights& weights) {
  const std::string type = is_float8(weights.dtype) ? "float" : "int";
  Json groups = {{"group_0", config_group("Linear", type, weights.one_scale)}};
  // transformers 5 drops experts that have no codes, ignored or not, unless their group is of floats.
  if (weights.has_dense_experts && type == "int") {
    groups["group_1"] = config_group(R"(re:.*\.experts\.\d+\..*)", "float", weights.one_scale);
  }
  return {{"quant_method", kCompressedTensors},
          {"format", type + "-quantized"},
          {"quantization_status", "compressed"},
          {"ignore", weights.ignored},
          {"config_groups", groups}};
}

}  // namespace

std::optional<JsonView> quantization_config(const Checkpoint& checkpoint, std::string_view method) {
  std::optional<JsonView> quantization = find_quantization(checkpoint);
  if (quantization && quantization->string_or("quant_method", "") != method) return std::nullopt;
  return quantization;
}

bool is_bitnet_model(const Checkpoint& checkpoint) {
  return quantization_config(checkpoint, kBitNet) || model_type(checkpoint) == kBitNet;
}

DeclaredInputs parse_compressed_tensors(const JsonView& quantization) {
  refuse_extensions(quantization);
  std::optional<DeclaredInputs> inputs;
  for (const auto& [name, group] : quantization.at("config_groups").members()) {
    require_eight_bit_weights(group.at("weights"));
    if (inputs && inputs != inputs_of(group)) {
      group.fail("treats activations unlike the other groups", kUseDense);
    }
    inputs = inputs_of(group);
  }
  return inputs.value_or(DeclaredInputs::Unrounded);
}

std::optional<size_t> configured_columns(const Checkpoint& checkpoint, std::string_view module) {
  const std::optional<JsonView>& config = checkpoint.config();
  if (!config || !config->has("hidden_size")) return std::nullopt;
  if (module.ends_with("down_proj") || module.ends_with("w2")) return config->at("intermediate_size").count();
  if ((module.ends_with(".o_proj") || module.ends_with(".wo")) && config->has("head_dim")) {
    return config->at("num_attention_heads").count() * config->at("head_dim").count();
  }
  return config->at("hidden_size").count();
}

void update_model_config(const fs::path& folder, const Checkpoint& source, const OutputWeights& weights) {
  const std::optional<JsonView> inherited = quantization_config(source, kCompressedTensors);
  edit_config(folder, [&](Json& config) {
    erase_quantization(config);
    if (!is_scaled(weights.dtype)) return;
    // transformers looks under this key alone, and would take "frozen" codes for weights.
    Json& quantization = config["quantization_config"] =
        inherited ? inherited->value() : compressed_tensors_config(weights);
    if (quantization.value("quantization_status", Json()) == "frozen")
      quantization["quantization_status"] = "compressed";
  });
}

}  // namespace bitfold::slidesparse
