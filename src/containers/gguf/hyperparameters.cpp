#include "containers/gguf/hyperparameters.h"

#include <algorithm>
#include <cmath>
#include <set>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "architectures/rope_config.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold::gguf {
namespace {

/// The keys of one architecture. It knows which have been asked for, since any other might change the model.
class Keys {
 public:
  Keys(const Metadata& metadata, const Architecture& architecture)
      : metadata_(metadata), scope_(std::string(architecture.name) + '.') {}

  const Metadata& metadata() const { return metadata_; }
  /// Its whole name.
  const std::string& use(std::string_view key) { return *used_.insert(scope_ + std::string(key)).first; }

  size_t count(std::string_view key) { return metadata_.count(use(key)); }
  size_t count_or(std::string_view key, size_t fallback) { return metadata_.count_or(use(key), fallback); }
  /// As the decimal that the float was made from.
  double number(std::string_view key, std::optional<double> fallback = {}) {
    if (fallback && !metadata_.has(use(key))) return *fallback;
    return parse_json(
               fmt::format("{}", static_cast<float>(std::clamp(metadata_.number(use(key)), -1e30, 1e30))),
               metadata_.origin())
        .get<double>();
  }
  void expect(std::string_view key, double only) {
    if (const double value = number(key, only); value != only)
      metadata_.refuse(use(key), fmt::format("is {}", value));
  }

  void refuse_the_rest() const {
    for (const std::string& key : metadata_.keys()) {
      if (key.starts_with(scope_) && !used_.contains(key)) metadata_.refuse(key, "is set");
    }
  }

 private:
  const Metadata& metadata_;
  std::string scope_;
  std::set<std::string> used_;
};

Json read_rope(Keys& keys, size_t context) {
  Json rope = {{"rope_type", "default"}, {"rope_theta", keys.number("rope.freq_base", 10000)}};
  const std::string type = keys.metadata().string_or(keys.use("rope.scaling.type"), "linear");
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  const size_t original = keys.count_or("rope.scaling.original_context_length", context);
  keys.use("rope.scaling.finetuned");
  keys.expect("rope.scaling.attn_factor", 1);
  keys.expect("rope.scaling.yarn_beta_fast", 32);
  keys.expect("rope.scaling.yarn_beta_slow", 1);
  if (type != "none" && type != "linear" && type != "yarn")
    keys.metadata().refuse(keys.use("rope.scaling.type"), "is " + type);
  if (type == "none" || factor == 0 || factor == 1) return rope;
  rope["rope_type"] = type;
  rope["factor"] = factor;
  if (type == "yarn") rope["original_max_position_embeddings"] = original;
  return rope;
}

/// As Llama 3's own settings if those give the factors, since more tools read that.
Json with_factors(Json rope, std::span<const float> factors, size_t head_dim, size_t context,
                  const std::string& origin) {
  if (rope["rope_type"] != "default" || factors.size() != head_dim / 2) {
    throw Unsupported(origin, fmt::format("{} does not go with its other settings of RoPE", kRopeFactors),
                      "run this file with llama.cpp");
  }
  const auto frequencies = [&](const Json& parameters) {
    return make_rope(JsonView::parse("{}", origin), JsonView::parse(dump_json(parameters), origin), head_dim,
                     context, 0)
        .frequencies;
  };
  Json llama3 = rope;
  llama3.update({{"rope_type", "llama3"},
                 {"factor", std::ranges::max(factors)},
                 {"low_freq_factor", 1.0},
                 {"high_freq_factor", 4.0},
                 {"original_max_position_embeddings", 8192}});
  const std::vector<float> each(factors.begin(), factors.end());
  rope.update({{"rope_type", "longrope"},
               {"short_factor", each},
               {"long_factor", each},
               {"factor", 1.0},
               {"attention_factor", 1.0},
               {"original_max_position_embeddings", context}});
  const auto is_near = [](float left, float right) { return std::abs(left - right) <= 1e-5F * right; };
  return std::ranges::equal(frequencies(llama3), frequencies(rope), is_near) ? llama3 : rope;
}

void add_gemma3(Keys& keys, Json& config) {
  const auto layers = config["num_hidden_layers"].get<size_t>();
  const size_t window = keys.count_or("attention.sliding_window", 0);
  const std::string& pattern = keys.use("attention.sliding_window_pattern");
  const bool is_listed = keys.metadata().has(pattern) && keys.metadata().is_array(pattern);
  const std::vector<double> listed = is_listed ? keys.metadata().numbers(pattern) : std::vector<double>{};
  if (is_listed && listed.size() != layers)
    keys.metadata().fail(pattern, "should have an item for each layer");
  const size_t period = is_listed ? 0 : keys.metadata().count_or(pattern, 6);
  for (size_t layer = 0; layer < layers; ++layer) {
    const bool slides = is_listed ? listed[layer] != 0 : period == 0 || (layer + 1) % period != 0;
    config["layer_types"].push_back(window > 0 && slides ? "sliding_attention" : "full_attention");
  }
  if (window > 0) config["sliding_window"] = window;
  const Json local = {{"rope_type", "default"}, {"rope_theta", keys.number("rope.freq_base_swa", 10000)}};
  config["rope_parameters"] = {{"full_attention", config["rope_parameters"]}, {"sliding_attention", local}};
  keys.expect("final_logit_softcapping", 0);

  // No key says so: llama.cpp knows the one size that differs by its number of layers.
  constexpr size_t kLayersOf27B = 62;
  config["query_pre_attn_scalar"] = layers == kLayersOf27B ? config["hidden_size"].get<size_t>() /
                                                                 config["num_attention_heads"].get<size_t>()
                                                           : config["head_dim"].get<size_t>();
}

void add_llama_keys(Keys& keys, const Architecture& architecture, std::span<const float> rope_factors,
                    Json& config) {
  const size_t hidden = keys.count("embedding_length");
  const size_t heads = keys.count("attention.head_count");
  const size_t head_dim = keys.count_or("attention.key_length", hidden / heads);
  const size_t context = keys.count("context_length");
  keys.expect("attention.value_length", static_cast<double>(head_dim));
  keys.expect("rope.dimension_count", static_cast<double>(head_dim));
  Json rope = read_rope(keys, context);
  if (!rope_factors.empty())
    rope = with_factors(rope, rope_factors, head_dim, context, keys.metadata().origin());
  config.update(
      {{"num_hidden_layers", keys.count("block_count")},
       {"hidden_size", hidden},
       {"intermediate_size", keys.count("feed_forward_length")},
       {"num_attention_heads", heads},
       {"num_key_value_heads", keys.count_or("attention.head_count_kv", heads)},
       {"head_dim", head_dim},
       {"max_position_embeddings", context},
       {"rms_norm_eps", keys.number("attention.layer_norm_rms_epsilon")},
       {architecture.name == "gemma3" ? "hidden_activation" : "hidden_act", architecture.activation},
       {"rope_parameters", rope}});
  if (architecture.name == "gemma3") return add_gemma3(keys, config);
  // For transformers 4, which would pass over the key above.
  config["rope_theta"] = rope["rope_theta"];
  if (rope["rope_type"] != "default") config["rope_scaling"] = rope;
}

void add_gpt2_keys(Keys& keys, Json& config) {
  config.update({{"n_layer", keys.count("block_count")},
                 {"n_embd", keys.count("embedding_length")},
                 {"n_inner", keys.count("feed_forward_length")},
                 {"n_head", keys.count("attention.head_count")},
                 {"n_positions", keys.count("context_length")},
                 {"layer_norm_epsilon", keys.number("attention.layer_norm_epsilon")}});
  keys.expect("attention.head_count_kv", config["n_head"].get<double>());
}

}  // namespace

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
                   std::span<const float> rope_factors) {
  const Architecture& architecture = architecture_of(metadata);
  if (metadata.string_or("general.type", "model") != "model")
    metadata.refuse("general.type", "is " + metadata.string_or("general.type", ""));
  const auto find = [&](std::string_view name) {
    return std::ranges::find(tensors, name, &TensorInfo::name);
  };
  const auto has = [&](std::string_view name) { return find(name) != tensors.end(); };
  if (!has("token_embd.weight"))
    throw Error(metadata.origin(), "tensor token_embd.weight is missing",
                "download or convert the model again");
  const TensorInfo& embedding = *find("token_embd.weight");

  Keys keys(metadata, architecture);
  if (keys.count("block_count") > kMaxLayers)
    metadata.fail(keys.use("block_count"), fmt::format("is above {}", kMaxLayers));
  if (keys.count("attention.head_count") == 0) metadata.fail(keys.use("attention.head_count"), "is zero");
  // Only float32 holds decoded blocks exactly.
  const bool is_dense = std::ranges::all_of(
      tensors, [&](const TensorInfo& tensor) { return info_of(tensor.type).dense.has_value(); });
  Json config = {{"architectures", {architecture.class_name}},
                 {"model_type", architecture.model_type},
                 {"dtype", torch_dtype_name(is_dense ? *info_of(embedding.type).dense : DType::F32)},
                 {"vocab_size", embedding.rows()},
                 {"tie_word_embeddings", !has("output.weight")}};
  architecture.name == "gpt2" ? add_gpt2_keys(keys, config)
                              : add_llama_keys(keys, architecture, rope_factors, config);
  if (architecture.name == "llama") {
    config["attention_bias"] = has("blk.0.attn_q.bias");
    config["mlp_bias"] = has("blk.0.ffn_up.bias");
  }
  for (const char* token : {"bos_token_id", "eos_token_id"}) {
    const std::string key = fmt::format("tokenizer.ggml.{}", token);
    config[token] = metadata.count_or(key, SIZE_MAX) < embedding.rows() ? Json(metadata.count(key)) : Json();
  }

  for (const char* key : {"expert_count", "expert_used_count"}) keys.expect(key, 0);
  keys.expect("attention.causal", 1);
  // llama.cpp itself passes over a window, except in the architectures that always have one.
  for (const char* key : {"vocab_size", "pooling_type", "attention.sliding_window"}) keys.use(key);
  keys.refuse_the_rest();
  return JsonView::parse(dump_json(config), metadata.origin());
}

}  // namespace bitfold::gguf
