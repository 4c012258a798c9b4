#include "containers/gguf/hyperparameters.h"

#include <algorithm>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/gguf/keys.h"

namespace bitfold::gguf {

Keys::Keys(const Metadata& metadata, std::span<const TensorInfo> tensors, const RopeFactors& rope_factors)
    : metadata_(metadata),
      architecture_(architecture_of(metadata)),
      scope_(std::string(architecture_.name) + '.'),
      rope_factors_(rope_factors),
      layers_(count("block_count")) {
  for (const TensorInfo& tensor : tensors) tensors_.insert(tensor.name);
  if (layers_ > kMaxLayers) metadata.fail(use("block_count"), fmt::format("is above {}", kMaxLayers));
  if (count_or("nextn_predict_layers", 0) >= layers_)
    metadata.fail(use("block_count"), "leaves no layer to run");
  layers_ -= count_or("nextn_predict_layers", 0);
}

double Keys::number(std::string_view key, std::optional<double> fallback) {
  if (fallback && !has(key)) return *fallback;
  const auto value = static_cast<float>(std::clamp(metadata_.number(use(key)), -1e30, 1e30));
  return parse_json(fmt::format("{}", value), metadata_.origin()).get<double>();
}

std::vector<size_t> Keys::by_layer(std::string_view key) {
  std::vector<size_t> counts(layers_);
  if (!has(key) || !metadata_.is_array(use(key))) {
    std::ranges::fill(counts, count(key));
    return counts;
  }
  const std::vector<double> listed = metadata_.numbers(use(key));
  const auto is_count = [](double value) { return value >= 0 && value <= kMaxWidth; };
  if (listed.size() != count("block_count") || !std::ranges::all_of(listed, is_count))
    metadata_.fail(use(key), "should have an item for each layer");
  std::copy_n(listed.begin(), layers_, counts.begin());
  return counts;
}

std::vector<bool> Keys::pattern(std::string_view list_key, std::string_view period_key, size_t usual_period) {
  use(period_key);
  if (has(list_key) && metadata_.is_array(use(list_key))) {
    const std::vector<size_t> listed = by_layer(list_key);
    return {listed.begin(), listed.end()};
  }
  const size_t period = count_or(period_key, usual_period);
  std::vector<bool> chosen(layers_);
  for (size_t layer = 0; layer < layers_; ++layer) chosen[layer] = period == 0 || (layer + 1) % period != 0;
  return chosen;
}

void Keys::expect(std::string_view key, double only) {
  if (const double value = number(key, only); value != only) refuse(key, fmt::format("is {}", value));
}

void Keys::refuse_the_rest() const {
  for (const std::string& key : metadata_.keys()) {
    if (key.starts_with(scope_) && !used_.contains(key)) metadata_.refuse(key, "is set");
  }
}

const Architecture& architecture_of(const Metadata& metadata) {
  const std::string_view name = metadata.string("general.architecture");
  std::vector<std::string> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == name) return architecture;
    known.emplace_back(architecture.name);
  }
  throw Unsupported(metadata.origin(),
                    fmt::format("bitfold cannot open a GGUF of the architecture {}", printable(name)),
                    "it opens " + join(known));
}

JsonView config_of(const Metadata& metadata, std::span<const TensorInfo> tensors,
                   const RopeFactors& rope_factors) {
  const Architecture& architecture = architecture_of(metadata);
  if (metadata.string_or("general.type", "model") != "model")
    metadata.refuse("general.type", "is " + metadata.string_or("general.type", ""));
  const auto embedding = std::ranges::find(tensors, "token_embd.weight", &TensorInfo::name);
  if (embedding == tensors.end())
    throw Error(metadata.origin(), "tensor token_embd.weight is missing",
                "download or convert the model again");

  Keys keys(metadata, tensors, rope_factors);
  if (keys.count("attention.head_count") == 0) metadata.fail(keys.use("attention.head_count"), "is zero");
  // Only float32 holds decoded blocks exactly.
  const bool is_dense = std::ranges::all_of(
      tensors, [&](const TensorInfo& tensor) { return info_of(tensor.type).dense.has_value(); });
  Json config = {{"architectures", {architecture.class_name}},
                 {"model_type", architecture.model_type},
                 {"dtype", torch_dtype_name(is_dense ? *info_of(embedding->type).dense : DType::F32)},
                 {"vocab_size", embedding->rows()},
                 {"tie_word_embeddings", !keys.has_tensor("output.weight")}};
  architecture.read_keys(keys, config);
  for (const char* token : {"bos_token_id", "eos_token_id"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}", token);
    config[token] = metadata.count_or(key, SIZE_MAX) < embedding->rows() ? Json(metadata.count(key)) : Json();
  }

  if (!config.contains("moe_intermediate_size") && !config.contains("num_local_experts")) {
    for (const char* key : {"expert_count", "expert_used_count"}) keys.expect(key, 0);
  }
  keys.expect("attention.causal", architecture.read_keys == read_bert ? 0 : 1);
  // llama.cpp itself passes over a window, except in the architectures that always have one.
  for (const char* key : {"vocab_size", "pooling_type", "attention.sliding_window"}) keys.use(key);
  keys.refuse_the_rest();
  return JsonView::parse(dump_json(config), metadata.origin());
}

}  // namespace bitfold::gguf
