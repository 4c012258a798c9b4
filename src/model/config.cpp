#include "model/config.h"

#include <algorithm>
#include <array>
#include <limits>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr size_t kNoWindow = std::numeric_limits<size_t>::max();
constexpr size_t kMaxLayers = 4096;
constexpr size_t kMaxHeadDim = 4096;
constexpr size_t kMaxWidth = size_t{1} << 20;

enum class Windows { Never, Always, OnRequest };

/// What a model type implies, and transformers' defaults for the keys that its configs may leave out.
struct Architecture {
  std::string_view model_type;
  size_t default_context;
  Windows windows = Windows::Never;
  double default_theta = 10000;
  double default_epsilon = 1e-6;
  std::string_view default_activation = "silu";
  size_t default_head_dim = 0;
  bool qkv_bias = false;
  bool head_norms = false;
  bool sub_norms = false;
};

constexpr auto kArchitectures = std::to_array<Architecture>({
    {.model_type = "llama", .default_context = 2048},
    {.model_type = "mistral", .default_context = 131072, .windows = Windows::Always},
    {.model_type = "qwen2", .default_context = 32768, .windows = Windows::OnRequest, .qkv_bias = true},
    {.model_type = "qwen3",
     .default_context = 32768,
     .windows = Windows::OnRequest,
     .default_head_dim = 128,
     .head_norms = true},
    {.model_type = "bitnet",
     .default_context = 2048,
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
  throw Error(config.origin(), fmt::format("bitfold cannot run the architecture {}{}", type, classes),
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
  config.at("hidden_act")
      .fail(fmt::format("is {}, which bitfold cannot run", name),
            "it runs silu and relu2, and can still compress this model");
}

std::vector<size_t> windows_of(const JsonView& config, const Architecture& architecture, size_t layers) {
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
  const auto types =
      config.has("layer_types") ? config.at("layer_types").strings() : std::vector<std::string>{};
  for (size_t layer = 0; layer < layers; ++layer) {
    if (layer < types.size() ? types[layer] == "sliding_attention" : layer >= first_sliding) {
      windows[layer] = window;
    }
  }
  return windows;
}

bool names_causal_lm(const JsonView& config) {
  const auto is_causal = [](const std::string& name) { return name.ends_with("ForCausalLM"); };
  return !config.has("architectures") || std::ranges::any_of(config.at("architectures").strings(), is_causal);
}

}  // namespace

DecoderConfig::DecoderConfig(const Checkpoint& checkpoint) {
  if (!checkpoint.config()) {
    throw Error((checkpoint.folder() / "config.json").string(), "it is missing, and running a model needs it",
                "copy it from the original model");
  }
  const JsonView& config = *checkpoint.config();
  const Architecture& architecture = architecture_of(config);

  prefix = checkpoint.find("embed_tokens.weight") != nullptr ? "" : "model.";
  layers = size_of(config, "num_hidden_layers", kMaxLayers);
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

  output_bias = !architecture.qkv_bias && config.boolean_or("attention_bias", false);
  qkv_bias = architecture.qkv_bias || output_bias;
  mlp_bias = config.boolean_or("mlp_bias", false);
  head_norms = architecture.head_norms;
  sub_norms = architecture.sub_norms;
  promises_head = !prefix.empty() && names_causal_lm(config);
  tied_head = promises_head && config.boolean_or("tie_word_embeddings", false);
}

}  // namespace bitfold
