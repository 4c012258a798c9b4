#include "formats/config_keys.h"

#include <array>

#include "base/json/json.h"

namespace bitfold {
namespace {

/// transformers' own, then those of older compressed-tensors, of older VPTQ and of MLX.
constexpr std::array kQuantizationKeys = {"quantization_config", "compression_config", "quant_config",
                                          "quantization"};
constexpr const char* kTextModel = "text_config";

std::optional<JsonView> find_in(const JsonView& scope) {
  for (const char* key : kQuantizationKeys) {
    if (std::optional<JsonView> found = scope.find(key); found && found->is_object()) return found;
  }
  const std::optional<JsonView> text_model = scope.find(kTextModel);
  return text_model && text_model->is_object() ? find_in(*text_model) : std::nullopt;
}

/// Whether there was one.
bool replace_dtype(Json& scope, DType dtype) {
  bool found = false;
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (!scope.contains(key)) continue;
    scope[key] = torch_dtype_name(dtype);
    found = true;
  }
  for (Json& member : scope) {
    if (member.is_object() && member.contains("model_type")) replace_dtype(member, dtype);
  }
  return found;
}

}  // namespace

std::optional<JsonView> find_quantization(const Checkpoint& checkpoint) {
  return checkpoint.config() ? find_in(*checkpoint.config()) : std::nullopt;
}

std::optional<JsonView> find_quantization(const Checkpoint& checkpoint, std::string_view method) {
  std::optional<JsonView> quantization = find_quantization(checkpoint);
  if (quantization && quantization->string_or("quant_method", "") != method) return std::nullopt;
  return quantization;
}

void erase_quantization(Json& config) {
  for (const char* key : kQuantizationKeys) config.erase(key);
  if (config.contains(kTextModel) && config[kTextModel].is_object()) erase_quantization(config[kTextModel]);
}

void set_dtype(Json& config, DType dtype) {
  // A model that is built from a config with no type is float32.
  if (!replace_dtype(config, dtype) && config.contains("model_type") && dtype != DType::F32) {
    config["dtype"] = torch_dtype_name(dtype);
  }
}

void edit_config(const fs::path& folder, FunctionRef<void(Json& config)> edit) {
  const std::optional<JsonView> stored = JsonView::read_if_present(folder / "config.json");
  if (!stored) return;
  Json config = stored->value();
  edit(config);
  if (config != stored->value()) write_json(folder / "config.json", config);
}

}  // namespace bitfold
