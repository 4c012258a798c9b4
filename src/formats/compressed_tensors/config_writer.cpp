#include "base/json/json.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"

namespace bitfold::compressed_tensors {
namespace {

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
  return {{"quant_method", kMethod},
          {"format", type + "-quantized"},
          {"quantization_status", "compressed"},
          {"ignore", weights.ignored},
          {"config_groups", groups}};
}

}  // namespace

void write_config(const fs::path& folder, const Checkpoint& source, const OutputWeights& weights) {
  const std::optional<JsonView> inherited = find_quantization(source, kMethod);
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

}  // namespace bitfold::compressed_tensors
