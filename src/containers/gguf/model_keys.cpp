#include "containers/gguf/model_keys.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/gguf/tensor_names.h"

namespace bitfold::gguf {
namespace {

/// Of each layer. Null for one that has none.
template <class Body>
std::vector<const Body*> bodies_of(const ModelSpec& spec) {
  std::vector<const Body*> bodies;
  bodies.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) bodies.push_back(layer.front().body<Body>());
  return bodies;
}

template <class Body, class Predicate = bool (*)(const Body&)>
const Body* first_body(const ModelSpec& spec, Predicate holds = [](const Body& /*body*/) { return true; }) {
  for (const Body* body : bodies_of<Body>(spec)) {
    if (body != nullptr && holds(*body)) return body;
  }
  return nullptr;
}

bool slides(const AttentionSpec& attention) { return attention.window != AttentionSpec::kNoWindow; }

/// llama.cpp would pass over the window, which changes nothing until a text is longer.
void trade_window_for_context(ModelSpec& spec, std::vector<std::string>& notes) {
  const size_t whole = spec.context;
  for (LayerSpec& layer : spec.layers) {
    if (auto* attention = std::get_if<AttentionSpec>(&layer.front().dense->body))
      spec.context = std::min(spec.context, std::exchange(attention->window, AttentionSpec::kNoWindow));
  }
  if (spec.context == whole) return;
  notes.push_back(fmt::format(
      "GGUF gives this architecture no sliding window, so the context is cut to the window's {} tokens.",
      format_count(spec.context)));
}

/// What each of `frequencies` is divided by.
std::vector<float> factors_of(std::span<const float> frequencies, double theta) {
  std::vector<float> factors;
  for (const float frequency : frequencies) {
    const float exponent = static_cast<float>(factors.size()) / static_cast<float>(frequencies.size());
    factors.push_back(1 / std::pow(static_cast<float>(theta), exponent) / frequency);
  }
  return factors;
}

/// It writes whatever the spec has that some architecture has a key for. Reading back shows whether this one
/// does.
class KeyWriter {
 public:
  KeyWriter(const ModelSpec& spec, ModelKeys& keys)
      : spec_(spec),
        keys_(keys),
        metadata_(keys.metadata),
        name_(keys.architecture->name),
        scope_(name_ + '.') {}

  void write(size_t vocabulary_size) {
    metadata_.set_string("general.architecture", name_);
    metadata_.set_string("general.type", "model");
    set_count("block_count", spec_.layers.size());
    set_count("context_length", spec_.context);
    set_count("vocab_size", vocabulary_size);
    set_count("embedding_length", spec_.hidden);
    set_mlps();
    set_attention();
    set_recurrence();
    if (name_ != "gemma4") return;
    set_count("embedding_length_per_layer_input", spec_.layer_embeddings ? spec_.layer_embeddings->width : 0);
    set_float("final_logit_softcapping", spec_.head.cap);
  }

 private:
  void set_count(const char* key, size_t value) { metadata_.set_count(scope_ + key, value); }
  void set_float(const char* key, double value) { metadata_.set_float(scope_ + key, value); }

  void set_by_layer(const char* key, const std::vector<size_t>& counts) {
    if (std::ranges::min(counts) == std::ranges::max(counts)) return set_count(key, counts.front());
    metadata_.set_integers(scope_ + key, std::vector<int32_t>(counts.begin(), counts.end()));
  }

  void set_mlps() {
    std::vector<size_t> widths;
    widths.reserve(spec_.layers.size());
    for (const LayerSpec& layer : spec_.layers)
      widths.push_back(layer[1].paths().front()->output.in_features);
    if (name_ != "gemma4") widths.resize(1);
    set_by_layer("feed_forward_length", widths);
    const SublayerSpec& last = spec_.layers.back()[1];
    if (!last.mixture) return;
    set_count("expert_count", last.mixture->experts.size());
    set_count("expert_used_count", last.mixture->chosen);
    if (name_ != "llama")
      set_count("expert_feed_forward_length", last.mixture->experts.front().output.in_features);
    if (last.mixture->router.parts.size() > 1)
      set_count("expert_shared_feed_forward_length", last.dense->output.in_features);
  }

  void set_attention() {
    const auto* full = first_body<AttentionSpec>(spec_, std::not_fn(slides));
    const auto* any = full != nullptr ? full : first_body<AttentionSpec>(spec_);
    if (any == nullptr)
      throw Unsupported(metadata_.origin(), "llama.cpp needs a layer of attention", kWriteFolder);
    set_count("attention.head_count", any->heads);
    if (!any->is_causal) {
      metadata_.set_boolean(scope_ + "attention.causal", false);
      metadata_.set_count("tokenizer.ggml.token_type_count", spec_.token_types->rows);
    }
    const float epsilon = spec_.norms().back()->epsilon;
    if (spec_.ropes.empty()) return set_float("attention.layer_norm_epsilon", epsilon);
    std::vector<size_t> kv_heads;
    for (const AttentionSpec* layer : bodies_of<AttentionSpec>(spec_))
      kv_heads.push_back(layer != nullptr ? layer->kv_heads : name_ == "lfm2" ? 0 : any->kv_heads);
    set_by_layer("attention.head_count_kv", kv_heads);
    set_count("attention.key_length", any->head_dim);
    set_count("attention.value_length", any->head_dim);
    set_float("attention.layer_norm_rms_epsilon", epsilon);
    set_rope(spec_.ropes.front());
    if (any->temperature) {
      set_float("attention.temperature_scale", any->temperature->growth);
      if (spec_.ropes.front().origin.type != "yarn")
        set_count("rope.scaling.original_context_length", any->temperature->period);
    }
    if (keys_.architecture->has_windows) set_windows(*any);
  }

  void set_rope(const Rope& rope) {
    const Rope::Origin& origin = rope.origin;
    set_count("rope.dimension_count", rope.width());
    set_float("rope.freq_base", origin.theta);
    if (origin.type == "linear" || origin.type == "yarn") {
      metadata_.set_string(scope_ + "rope.scaling.type", origin.type);
      set_float("rope.scaling.factor", origin.factor);
      if (origin.type == "yarn") set_yarn(rope);
    } else if (name_ == "gemma4") {
      for (const float frequency : rope.frequencies)
        keys_.rope_factors[kRopeFactors].push_back(frequency == 0 ? kStillPair : 1);
    } else if (origin.type != "default" && name_ == "phi3") {
      set_count("rope.scaling.original_context_length", static_cast<size_t>(origin.original_context));
      set_float("rope.scaling.attn_factor", rope.amplitude);
      keys_.rope_factors[kShortFactors] = factors_of(rope.frequencies, origin.theta);
      keys_.rope_factors[kLongFactors] =
          factors_of(rope.long_frequencies.empty() ? rope.frequencies : rope.long_frequencies, origin.theta);
    } else if (origin.type != "default" && name_ == "llama") {
      keys_.rope_factors[kRopeFactors] = factors_of(rope.frequencies, origin.theta);
    }
  }

  void set_yarn(const Rope& rope) {
    set_count("rope.scaling.original_context_length", static_cast<size_t>(rope.origin.original_context));
    if (name_ == "gpt-oss") metadata_.set_boolean(scope_ + "rope.scaling.yarn_truncate", false);
    if (name_ != "mistral3") return;
    set_float("rope.scaling.yarn_beta_fast", rope.origin.beta_fast);
    set_float("rope.scaling.yarn_beta_slow", rope.origin.beta_slow);
    if (rope.amplitude == 1) set_float("rope.scaling.yarn_log_multiplier", 1);
  }

  void set_windows(const AttentionSpec& full) {
    const size_t usual_period = name_ == "gpt-oss" ? 2 : 6;
    const auto* sliding = first_body<AttentionSpec>(spec_, slides);
    std::vector<bool> pattern;
    bool is_usual = name_ != "gemma4";  // which has no usual one
    size_t borrowers = 0;
    for (const AttentionSpec* layer : bodies_of<AttentionSpec>(spec_)) {
      pattern.push_back(slides(*layer));
      is_usual &= pattern.back() == (pattern.size() % usual_period != 0);
      borrowers += layer->borrows_at ? 1 : 0;
    }
    if (spec_.ropes.size() > 1) set_float("rope.freq_base_swa", spec_.ropes.back().origin.theta);
    if (sliding == nullptr && name_ == "gemma3") return;
    set_count("attention.sliding_window", sliding != nullptr ? sliding->window : spec_.context);
    if (!is_usual) metadata_.set_booleans(scope_ + "attention.sliding_window_pattern", pattern);
    if (name_ != "gemma4") return;
    for (const char* key :
         {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"})
      set_count(key, (sliding != nullptr ? *sliding : full).head_dim);
    set_count("attention.shared_kv_layers", borrowers);
  }

  void set_recurrence() {
    if (name_ == "lfm2") {
      const auto* gated = first_body<ShortConvolutionSpec>(spec_);
      set_count("shortconv.l_cache", gated != nullptr ? gated->convolution.taps : 3);
    }
    const auto* rule = first_body<DeltaRuleSpec>(spec_);
    if (rule == nullptr) return;
    set_count("ssm.conv_kernel", rule->convolution.taps);
    set_count("ssm.state_size", rule->value_dim);
    set_count("ssm.group_count", rule->key_heads);
    set_count("ssm.time_step_rank", rule->value_heads);
    set_count("ssm.inner_size", rule->value_heads * rule->value_dim);
    const std::vector<const DeltaRuleSpec*> rules = bodies_of<DeltaRuleSpec>(spec_);
    // Older readers know only the interval.
    set_count("full_attention_interval", 1 + (std::ranges::find(rules, nullptr) - rules.begin()));
    metadata_.set_booleans(scope_ + "attention.recurrent_layers", {rules.begin(), rules.end()});
    // The axes of time, height and width take turns among the pairs.
    const auto pairs = static_cast<int32_t>(spec_.ropes.front().frequencies.size());
    metadata_.set_integers(scope_ + "rope.dimension_sections",
                           std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

  const ModelSpec& spec_;
  ModelKeys& keys_;
  Metadata& metadata_;
  std::string name_;
  std::string scope_;
};

/// As a reader of the file would describe it. Nothing if none could.
std::optional<ModelSpec> read_back(const ModelSpec& spec, size_t vocabulary_size, const ModelKeys& keys) try {
  const Names names =
      name_tensors(spec, *keys.architecture, [](const std::string& /*tensor*/) { return false; });
  std::vector<TensorInfo> tensors;
  tensors.reserve(names.matrices.size() + names.arrays.size());
  for (const NamedModule& matrix : names.matrices)
    tensors.push_back({matrix.place.tensor, Type::F32, {vocabulary_size, spec.hidden}});
  for (const NamedArray& array : names.arrays) tensors.push_back({array.place.tensor, Type::F32, {1}});
  return describe_config(config_of(keys.metadata, tensors, keys.rope_factors), Naming::Bare);
} catch (const Error&) {
  return std::nullopt;
}

std::string difference(const SublayerSpec& ours, const SublayerSpec& theirs) {
  if (ours == theirs) return "";
  if (ours.mixture != theirs.mixture) return "choice of experts";
  if (!ours.dense || !theirs.dense) return "layers";
  if (ours.body<MlpSpec>() != nullptr && ours.dense->body != theirs.dense->body) return "activation";
  if (const auto* rule = ours.body<DeltaRuleSpec>(); rule != nullptr && rule->key_dim != rule->value_dim)
    return "unequal linear_key_head_dim and linear_value_head_dim";
  const auto* our = ours.body<AttentionSpec>();
  const auto* their = theirs.body<AttentionSpec>();
  if (our != nullptr && their != nullptr && our->score_scale != their->score_scale)
    return "scale of attention";
  return ours.dense->input.requires_bias != theirs.dense->input.requires_bias ? "biases" : "layers";
}

/// Empty if there is none.
std::string difference(const ModelSpec& ours, const ModelSpec& theirs) {
  const auto is_near = [](float left, float right) { return std::abs(left - right) <= 2e-5F * right; };
  const auto is_same_rope = [&](const Rope& left, const Rope& right) {
    return is_near(left.amplitude, right.amplitude) &&
           std::ranges::equal(left.frequencies, right.frequencies, is_near) &&
           std::ranges::equal(left.long_frequencies, right.long_frequencies, is_near);
  };
  if (!std::ranges::equal(ours.ropes, theirs.ropes, is_same_rope)) return "settings of RoPE";
  for (size_t i = 0; i < ours.layers.size(); ++i) {
    if (ours.layers[i].size() != theirs.layers[i].size()) return "layers";
    for (size_t j = 0; j < ours.layers[i].size(); ++j) {
      if (std::string lack = difference(ours.layers[i][j], theirs.layers[i][j]); !lack.empty()) return lack;
    }
  }
  return "";
}

}  // namespace

ModelKeys keys_of(const JsonView& config, size_t vocabulary_size) {
  const std::string type = text_type_of(config);
  std::string lack = "architecture";
  for (const Architecture& architecture : kArchitectures) {
    if (std::ranges::count(split(architecture.sources, ' '), type) == 0) continue;
    ModelSpec spec = describe_config(config, Naming::Bare);
    ModelKeys keys{&architecture, Metadata(config.origin())};
    if (!architecture.has_windows) trade_window_for_context(spec, keys.notes);
    KeyWriter(spec, keys).write(vocabulary_size);
    const std::optional<ModelSpec> read = read_back(spec, vocabulary_size, keys);
    lack = read ? difference(spec, *read) : "layers";
    if (lack.empty()) return keys;
  }
  throw Unsupported(config.origin(),
                    fmt::format("llama.cpp has no way to follow the {} of this {} model", lack, type),
                    kWriteFolder);
}

}  // namespace bitfold::gguf
