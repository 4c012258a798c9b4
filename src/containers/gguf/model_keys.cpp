#include "containers/gguf/model_keys.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/gguf/tensor_names.h"

namespace bitfold::gguf {
namespace {

const AttentionSpec& attention_of(const LayerSpec& layer) {
  return std::get<AttentionSpec>(layer.front().body);
}

/// llama.cpp would pass over the window, which changes nothing until a text is longer.
void trade_window_for_context(ModelSpec& spec, std::vector<std::string>& notes) {
  const size_t whole = spec.context;
  for (LayerSpec& layer : spec.layers) {
    spec.context = std::min(spec.context, std::exchange(std::get<AttentionSpec>(layer.front().body).window,
                                                        AttentionSpec::kNoWindow));
  }
  if (spec.context == whole) return;
  notes.push_back(fmt::format(
      "GGUF gives this architecture no sliding window, so the context is cut to the window's {} tokens.",
      format_count(spec.context)));
}

void set_rope(const Rope& rope, const std::string& scope, ModelKeys& keys) {
  Metadata& metadata = keys.metadata;
  const Rope::Origin& origin = rope.origin;
  metadata.set_count(scope + "rope.dimension_count", rope.width());
  metadata.set_float(scope + "rope.freq_base", origin.theta);
  if (origin.type == "linear" || origin.type == "yarn") {
    metadata.set_string(scope + "rope.scaling.type", origin.type);
    metadata.set_float(scope + "rope.scaling.factor", origin.factor);
    if (origin.type == "yarn")
      metadata.set_count(scope + "rope.scaling.original_context_length",
                         static_cast<size_t>(origin.original_context));
  } else if (origin.type != "default" && keys.architecture->name == "llama") {
    for (const float frequency : rope.frequencies) {
      const float exponent =
          static_cast<float>(2 * keys.rope_factors.size()) / static_cast<float>(rope.width());
      keys.rope_factors.push_back(1 / std::pow(static_cast<float>(origin.theta), exponent) / frequency);
    }
  }
}

void set_windows(const ModelSpec& spec, const std::string& scope, Metadata& metadata) {
  constexpr size_t kUsualPeriod = 6;
  size_t window = AttentionSpec::kNoWindow;
  std::vector<bool> slides;
  bool is_usual = true;
  for (const LayerSpec& layer : spec.layers) {
    window = std::min(window, attention_of(layer).window);
    slides.push_back(attention_of(layer).window != AttentionSpec::kNoWindow);
    is_usual &= slides.back() == (slides.size() % kUsualPeriod != 0);
  }
  metadata.set_float(scope + "rope.freq_base_swa", spec.ropes.back().origin.theta);
  if (window == AttentionSpec::kNoWindow) return;
  metadata.set_count(scope + "attention.sliding_window", window);
  if (!is_usual) metadata.set_booleans(scope + "attention.sliding_window_pattern", slides);
}

void set_keys(const ModelSpec& spec, size_t vocabulary_size, ModelKeys& keys) {
  Metadata& metadata = keys.metadata;
  const std::string scope = std::string(keys.architecture->name) + '.';
  const AttentionSpec& attention = attention_of(spec.layers.front());
  metadata.set_string("general.architecture", keys.architecture->name);
  metadata.set_string("general.type", "model");
  metadata.set_count(scope + "block_count", spec.layers.size());
  metadata.set_count(scope + "context_length", spec.context);
  metadata.set_count(scope + "vocab_size", vocabulary_size);
  metadata.set_count(scope + "embedding_length", spec.hidden);
  metadata.set_count(scope + "feed_forward_length", spec.layers.front().back().output.in_features);
  metadata.set_count(scope + "attention.head_count", attention.heads);
  if (spec.ropes.empty())
    return metadata.set_float(scope + "attention.layer_norm_epsilon", spec.final_norm.epsilon);
  metadata.set_count(scope + "attention.head_count_kv", attention.kv_heads);
  metadata.set_count(scope + "attention.key_length", attention.head_dim);
  metadata.set_count(scope + "attention.value_length", attention.head_dim);
  metadata.set_float(scope + "attention.layer_norm_rms_epsilon", spec.final_norm.epsilon);
  set_rope(spec.ropes.front(), scope, keys);
  if (spec.ropes.size() > 1) set_windows(spec, scope, metadata);
}

/// As a reader of the file would describe it.
ModelSpec read_back(const ModelSpec& spec, size_t vocabulary_size, const ModelKeys& keys) {
  std::vector<TensorInfo> tensors;
  for (const NamedModule& module : name_modules(spec, false)) {
    tensors.push_back({module.stem + ".weight", Type::F32, {vocabulary_size, spec.hidden}});
    if (module.has_bias) tensors.push_back({module.stem + ".bias", Type::F32, {1}});
  }
  return describe_config(config_of(keys.metadata, tensors, keys.rope_factors), Naming::Bare);
}

/// Empty if there is none.
std::string difference(const ModelSpec& ours, const ModelSpec& theirs) {
  const auto is_near = [](float left, float right) { return std::abs(left - right) <= 2e-5F * right; };
  const auto is_same_rope = [&](const Rope& left, const Rope& right) {
    return is_near(left.amplitude, right.amplitude) &&
           std::ranges::equal(left.frequencies, right.frequencies, is_near);
  };
  if (!std::ranges::equal(ours.ropes, theirs.ropes, is_same_rope)) return "settings of RoPE";
  for (size_t i = 0; i < ours.layers.size(); ++i) {
    const LayerSpec& our = ours.layers[i];
    const LayerSpec& their = theirs.layers[i];
    if (our.back().body != their.back().body) return "activation";
    if (attention_of(our).score_scale != attention_of(their).score_scale) return "scale of attention";
    if (our.front().input != their.front().input) return "biases";
    if (our != their) return "layers";
  }
  return "";
}

}  // namespace

ModelKeys keys_of(const JsonView& config, size_t vocabulary_size) {
  const std::string type = config.string_or("model_type", "");
  std::string lack = "architecture";
  for (const Architecture& architecture : kArchitectures) {
    if (std::ranges::count(split(architecture.sources, ' '), type) == 0) continue;
    ModelSpec spec = describe_config(config, Naming::Bare);
    ModelKeys keys{&architecture, Metadata(config.origin())};
    if (spec.ropes.size() == 1) trade_window_for_context(spec, keys.notes);
    set_keys(spec, vocabulary_size, keys);
    lack = difference(spec, read_back(spec, vocabulary_size, keys));
    if (lack.empty()) return keys;
  }
  throw Unsupported(config.origin(),
                    fmt::format("llama.cpp has no way to follow the {} of this {} model", lack, type),
                    "write a folder instead, with another method");
}

}  // namespace bitfold::gguf
