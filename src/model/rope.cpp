#include "model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/core.h>

#include "base/unsupported.h"

namespace bitfold {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;
constexpr std::string_view kStillCompresses = "the model can still be compressed";

double positive(const JsonView& value) {
  if (!std::isfinite(value.number()) || value.number() <= 0) {
    value.fail("should be above zero", "correct the config");
  }
  return value.number();
}

/// `kept` is the share of the frequency that is left as trained; the rest is slowed by `factor`.
float blend(float frequency, double factor, double kept) {
  return static_cast<float>(frequency * std::lerp(1 / factor, 1.0, std::clamp(kept, 0.0, 1.0)));
}

double yarn_amplitude(const JsonView& parameters, double factor) {
  const auto growth = [&](double weight) { return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor); };
  const double numerator = parameters.number_or("mscale", 0);
  const double denominator = parameters.number_or("mscale_all_dim", 0);
  return parameters.number_or("attention_factor", numerator != 0 && denominator != 0
                                                      ? growth(numerator) / growth(denominator)
                                                      : growth(1));
}

/// The block that counts: the older one, if it says anything.
JsonView parameters_of(const JsonView& config) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<JsonView> block = config.find(key);
    if (!block || block->members().empty()) continue;
    for (const auto& [name, value] : block->members()) {
      if (!value.is_object()) continue;
      refuse_unsupported(value, "gives one type of layer its own RoPE, which bitfold cannot run",
                         kStillCompresses);
    }
    return *block;
  }
  return JsonView::parse("{}", config.origin());
}

double theta_of(const JsonView& config, const JsonView& parameters, double fallback) {
  if (parameters.has("rope_theta")) return positive(parameters.at("rope_theta"));
  const double theta = config.has("rope_theta") ? positive(config.at("rope_theta")) : fallback;
  const std::optional<JsonView> newer = config.find("rope_parameters");
  if (newer && newer->number_or("rope_theta", theta) != theta) {
    refuse_unsupported(newer->at("rope_theta"), "is hidden from transformers by rope_scaling",
                       "move the keys of rope_scaling into rope_parameters");
  }
  return theta;
}

/// The context before it was stretched. The top of the config overrules the block.
double original_context(const JsonView& config, const JsonView& parameters, size_t fallback) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  const std::optional<JsonView> given = config.has(kKey) ? config.find(kKey) : parameters.find(kKey);
  return given ? positive(*given) : static_cast<double>(fallback);
}

}  // namespace

Rope::Rope(const JsonView& config, size_t head_dim, size_t trained_context, double default_theta)
    : context_(trained_context) {
  const JsonView parameters = parameters_of(config);
  const double theta = theta_of(config, parameters, default_theta);
  for (const JsonView& scope : {config, parameters}) {
    if (scope.number_or("partial_rotary_factor", 1) == 1) continue;
    refuse_unsupported(scope.at("partial_rotary_factor"), "asks for partial RoPE, which bitfold cannot run",
                       kStillCompresses);
  }
  // In float32, like transformers: at long contexts its rounding is part of the model.
  for (size_t i = 0; i < head_dim; i += 2) {
    frequencies_.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(head_dim)));
  }

  const std::string type = parameters.string_or("rope_type", parameters.string_or("type", "default"));
  if (type == "linear") {
    for (float& frequency : frequencies_) frequency = blend(frequency, positive(parameters.at("factor")), 0);
  } else if (type == "llama3") {
    scale_llama3(parameters, original_context(config, parameters, context_));
  } else if (type == "yarn") {
    scale_yarn(parameters, original_context(config, parameters, context_), theta);
  } else if (type != "default") {
    refuse_unsupported(parameters, fmt::format("asks for RoPE type {}, which bitfold cannot run", type),
                       "it runs default, linear, llama3 and yarn, and can still compress this model");
  }
}

void Rope::scale_llama3(const JsonView& parameters, double original) {
  const double factor = positive(parameters.at("factor"));
  const double few_turns = parameters.at("low_freq_factor").number();
  const double many_turns = parameters.at("high_freq_factor").number();
  if (many_turns < few_turns)
    parameters.at("high_freq_factor").fail("is below low_freq_factor", "correct the config");
  for (float& frequency : frequencies_) {
    const double turns = original * frequency / kFullTurn;
    frequency = blend(frequency, factor, (turns - few_turns) / (many_turns - few_turns));
  }
}

void Rope::scale_yarn(const JsonView& parameters, double original, double theta) {
  const double factor =
      parameters.has("factor") ? positive(parameters.at("factor")) : static_cast<double>(context_) / original;
  const auto pairs = static_cast<double>(frequencies_.size());
  const auto pair_that_turns = [&](std::string_view key, double usual) {
    const double turns = parameters.number_or(key, 0) == 0 ? usual : positive(parameters.at(key));
    return pairs * std::log(original / (turns * kFullTurn)) / std::log(theta);
  };

  double first = pair_that_turns("beta_fast", 32);
  double last = pair_that_turns("beta_slow", 1);
  if (parameters.boolean_or("truncate", !parameters.has_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < frequencies_.size(); ++i) {
    frequencies_[i] = blend(frequencies_[i], factor, 1 - (static_cast<double>(i) - first) / ramp);
  }
  amplitude_ = static_cast<float>(yarn_amplitude(parameters, factor));
  // Qwen's cards tell users to add yarn and leave max_position_embeddings as it is.
  context_ = std::max(context_, static_cast<size_t>(std::fmin(original * factor, 0x1p30)));
}

void Rope::angles_at(size_t position, std::span<float> angles) const {
  for (size_t i = 0; i < frequencies_.size(); ++i) {
    const float angle = static_cast<float>(position) * frequencies_[i];
    angles[i] = amplitude_ * std::cos(angle);
    angles[frequencies_.size() + i] = amplitude_ * std::sin(angle);
  }
}

}  // namespace bitfold
