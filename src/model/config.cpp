#include "model/config.h"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

constexpr size_t kNoWindow = std::numeric_limits<size_t>::max();
constexpr size_t kMaxLayers = 4096;
constexpr size_t kMaxHeadDim = 4096;
constexpr size_t kMaxWidth = size_t{1} << 20;

constexpr std::string_view kStillCompresses = "the model can still be compressed";

enum class Windows { Never, Always, OnRequest };
/// Which projections have a bias: the options are the config's `attention_bias` and `mlp_bias`.
enum class Biases { None, Qkv, AttentionOption, BothOptions };

/// What a model type implies, and transformers' defaults for the keys that its configs may leave out.
struct Architecture {
  std::string_view model_type;
  size_t default_context;
  Biases biases;
  Windows windows = Windows::Never;
  double default_theta = 10000;
  double default_epsilon = 1e-6;
  std::string_view default_activation = "silu";
  size_t default_head_dim = 0;
  bool head_norms = false;
  bool sub_norms = false;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {.model_type = "llama", .default_context = 2048, .biases = Biases::BothOptions},
    {.model_type = "mistral", .default_context = 131072, .biases = Biases::None, .windows = Windows::Always},
    {.model_type = "qwen2", .default_context = 32768, .biases = Biases::Qkv, .windows = Windows::OnRequest},
    {.model_type = "qwen3",
     .default_context = 32768,
     .biases = Biases::AttentionOption,
     .windows = Windows::OnRequest,
     .default_head_dim = 128,
     .head_norms = true},
    {.model_type = "bitnet",
     .default_context = 2048,
     .biases = Biases::AttentionOption,
     .default_theta = 500000,
     .default_epsilon = 1e-5,
     .default_activation = "relu2",
     .sub_norms = true},
});

const Architecture& architecture_of(const JsonView& config) {
  const std::string type = config.string_or("model_type", config.string_or("_class_name", "unnamed"));
  std::vector<std::string> known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.model_type == type) return architecture;
    known.emplace_back(architecture.model_type);
  }
  const std::string classes =
      config.has("architectures") ? fmt::format(" ({})", join(config.at("architectures").strings())) : "";
  throw Unsupported(
      config.origin(), fmt::format("bitfold cannot run the architecture {}{}", type, classes),
      fmt::format("it runs {}, and can still compress, inspect and export this model", join(known)));
}

/// A `fallback` of 0 makes the key required.
size_t size_of(const JsonView& config, std::string_view key, size_t largest, size_t fallback = 0) {
  if (fallback > 0 && !config.has(key)) return fallback;
  const JsonView value = config.at(key);
  if (value.count() == 0 || value.count() > largest) {
    value.fail(fmt::format("should be from 1 to {}", largest), "correct the config");
  }
  return value.count();
}

Activation activation_of(const JsonView& config, const Architecture& architecture) {
  const std::string name = config.string_or("hidden_act", architecture.default_activation);
  if (name == "silu" || name == "swish") return Activation::Silu;
  if (name == "relu2") return Activation::SquaredRelu;
  refuse_unsupported(config.at("hidden_act"), fmt::format("is {}, which bitfold cannot run", name),
                     "it runs silu and relu2, and can still compress this model");
}

/// Empty if the config has no such list.
std::vector<std::string> layer_types_of(const JsonView& config, size_t layers) {
  const std::optional<JsonView> types = config.find("layer_types");
  if (!types) return {};
  for (const JsonView& type : types->items()) {
    if (type.string() == "full_attention" || type.string() == "sliding_attention") continue;
    refuse_unsupported(type, fmt::format("is {}, which bitfold cannot run", type.string()), kStillCompresses);
  }
  if (types->items().size() < layers) types->fail("is shorter than num_hidden_layers", "correct the config");
  return types->strings();
}

std::vector<size_t> windows_of(const JsonView& config, const Architecture& architecture, size_t layers) {
  const std::vector<std::string> types = layer_types_of(config, layers);
  std::vector<size_t> windows(layers, kNoWindow);
  const bool on_request = architecture.windows == Windows::OnRequest;
  if (architecture.windows == Windows::Never ||
      (on_request && !config.boolean_or("use_sliding_window", false))) {
    return windows;
  }

  constexpr size_t kDefaultWindow = 4096;
  const size_t window = size_of(config, "sliding_window", kNoWindow,
                                config.has_null("sliding_window") ? kNoWindow : kDefaultWindow);
  const size_t first_sliding = on_request ? config.count_or("max_window_layers", 28) : 0;
  for (size_t layer = 0; layer < layers; ++layer) {
    if (types.empty() ? layer >= first_sliding : types[layer] == "sliding_attention") {
      windows[layer] = window;
    }
  }
  return windows;
}

bool names_causal_lm(const JsonView& config) {
  const auto is_causal = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  return !config.has("architectures") || std::ranges::any_of(config.at("architectures").strings(), is_causal);
}

void require_uniform_and_causal(const JsonView& config) {
  if (!config.boolean_or("is_causal", true)) {
    refuse_unsupported(config.at("is_causal"), "is false, and bitfold runs only causal attention",
                       kStillCompresses);
  }
  if (const auto overrides = config.find("per_layer_config"); overrides && !overrides->members().empty()) {
    refuse_unsupported(*overrides, "makes layers differ, which bitfold cannot run", kStillCompresses);
  }
}

size_t count_stored_layers(const Checkpoint& checkpoint, const std::string& prefix) {
  const std::string stem = prefix + "layers.";
  size_t count = 0;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.starts_with(stem)) continue;
    const auto index = parse_integer(split(std::string_view(tensor.name).substr(stem.size()), '.').front());
    if (index >= 0) count = std::max(count, static_cast<size_t>(*index) + 1);
  }
  return count;
}

/// transformers would drop such a bias, and whoever stored it meant it to be used.
void refuse_unasked_biases(const Checkpoint& checkpoint, const DecoderConfig& config) {
  const auto expect = [&](const std::string& module, bool is_asked_for) {
    if (is_asked_for || checkpoint.find(module + ".bias") == nullptr) return;
    throw Unsupported(checkpoint.config()->origin(),
                      fmt::format("it gives {0} no bias, but the weights have {0}.bias", module),
                      "set attention_bias or mlp_bias if the architecture has them, or remove the tensor");
  };
  expect("lm_head", false);
  for (size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = fmt::format("{}layers.{}.", config.prefix, layer);
    for (const char* name : {"q_proj", "k_proj", "v_proj"})
      expect(block + "self_attn." + name, config.qkv_bias);
    expect(block + "self_attn.o_proj", config.output_bias);
    for (const char* name : {"gate_proj", "up_proj", "down_proj"})
      expect(block + "mlp." + name, config.mlp_bias);
  }
}

}  // namespace

DecoderConfig::DecoderConfig(const Checkpoint& checkpoint) {
  if (!checkpoint.config()) {
    throw Error((checkpoint.folder() / "config.json").string(), "it is missing, and running a model needs it",
                "copy it from the original model");
  }
  const JsonView& config = *checkpoint.config();
  const Architecture& architecture = architecture_of(config);
  require_uniform_and_causal(config);

  prefix = checkpoint.find("embed_tokens.weight") != nullptr ? "" : "model.";
  layers = size_of(config, "num_hidden_layers", kMaxLayers);
  stored_layers = count_stored_layers(checkpoint, prefix);
  hidden = size_of(config, "hidden_size", kMaxWidth);
  intermediate = size_of(config, "intermediate_size", kMaxWidth);
  heads = size_of(config, "num_attention_heads", kMaxWidth);
  kv_heads = size_of(config, "num_key_value_heads", heads, heads);
  head_dim = size_of(config, "head_dim", kMaxHeadDim,
                     architecture.default_head_dim > 0 ? architecture.default_head_dim : hidden / heads);
  if (heads % kv_heads != 0) {
    config.at("num_key_value_heads").fail("does not divide the number of heads", "correct the config");
  }
  if (head_dim % 2 != 0) {
    config.fail("gives heads of odd width, which RoPE cannot rotate", "correct the config");
  }

  norm_epsilon = static_cast<float>(config.number_or("rms_norm_eps", architecture.default_epsilon));
  activation = activation_of(config, architecture);
  rope = Rope(config, head_dim,
              size_of(config, "max_position_embeddings", size_t{1} << 30, architecture.default_context),
              architecture.default_theta);
  windows = windows_of(config, architecture, layers);

  output_bias = architecture.biases >= Biases::AttentionOption && config.boolean_or("attention_bias", false);
  qkv_bias = architecture.biases == Biases::Qkv || output_bias;
  mlp_bias = architecture.biases == Biases::BothOptions && config.boolean_or("mlp_bias", false);
  refuse_unasked_biases(checkpoint, *this);
  head_norms = architecture.head_norms;
  sub_norms = architecture.sub_norms;
  promises_head = !prefix.empty() && names_causal_lm(config);
  tied_head = promises_head && config.boolean_or("tie_word_embeddings", false);
}

void DecoderConfig::warn_of_unused_layers(std::string_view model, Reporter& reporter) const {
  if (stored_layers <= layers) return;
  reporter.warn(
      fmt::format("{} has weights for {} layers, but its num_hidden_layers is {}; the rest are not run",
                  model, stored_layers, layers));
}

}  // namespace bitfold
