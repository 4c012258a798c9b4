#include "formats/slidesparse/model_config.h"

#include "base/json.h"
#include "formats/slidesparse/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr const char* kQuantizationKey = "quantization_config";

void require_eight_bit_weights(const JsonView& weights) {
  const std::string strategy = weights.string_or("strategy", "tensor");
  if (weights.count_or("num_bits", 8) != 8 || !weights.boolean_or("symmetric", true) ||
      (strategy != "channel" && strategy != "tensor")) {
    weights.fail("are not symmetric 8-bit weights with a scale for each channel or tensor",
                 "use the dense model that it was made from");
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

Json compressed_tensors_config(const OutputWeights& weights) {
  const std::string type = is_float8(weights.dtype) ? "float" : "int";
  const auto scheme = [&](const char* strategy, bool dynamic) {
    return Json{
        {"num_bits", 8}, {"type", type}, {"symmetric", true}, {"dynamic", dynamic}, {"strategy", strategy}};
  };
  const Json group = {{"targets", Json::array({"Linear"})},
                      {"weights", scheme(weights.one_scale ? "tensor" : "channel", false)},
                      {"input_activations", scheme("token", true)}};
  return {{"quant_method", kCompressedTensors},
          {"format", type + "-quantized"},
          {"quantization_status", "compressed"},
          {"ignore", weights.ignored},
          {"config_groups", {{"group_0", group}}}};
}

}  // namespace

std::optional<JsonView> quantization_config(const Checkpoint& checkpoint, std::string_view method) {
  if (!checkpoint.config()) return std::nullopt;
  std::optional<JsonView> quantization = checkpoint.config()->find(kQuantizationKey);
  if (quantization && quantization->string_or("quant_method", "") != method) return std::nullopt;
  return quantization;
}

bool is_bitnet_model(const Checkpoint& checkpoint) {
  return quantization_config(checkpoint, kBitNet) ||
         (checkpoint.config() && checkpoint.config()->string_or("model_type", "") == kBitNet);
}

DeclaredInputs parse_compressed_tensors(const JsonView& quantization) {
  std::optional<DeclaredInputs> inputs;
  for (const auto& [name, group] : quantization.at("config_groups").members()) {
    require_eight_bit_weights(group.at("weights"));
    if (inputs && inputs != inputs_of(group)) {
      group.fail("treats activations unlike the other groups", "use the dense model that it was made from");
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
  if (!source.config()) return;
  const JsonView copied = JsonView::read(folder / "config.json");
  Json config = copied.value();
  if (!is_scaled(weights.dtype)) {
    config.erase(kQuantizationKey);
  } else if (!quantization_config(source, kCompressedTensors)) {
    config[kQuantizationKey] = compressed_tensors_config(weights);
  }
  if (config != copied.value()) write_json(folder / "config.json", config);
}

}  // namespace bitfold::slidesparse
