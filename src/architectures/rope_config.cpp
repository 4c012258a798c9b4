#include "architectures/rope_config.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include <fmt/core.h>

#include "architectures/config_reading.h"
#include "base/unsupported.h"

namespace bitfold {
namespace {

constexpr double kFullTurn = 2 * std::numbers::pi;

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

double theta_of(const JsonView& config, const JsonView& parameters, double fallback) {
  if (parameters.has("rope_theta")) return positive_number(parameters.at("rope_theta"));
  const double theta = config.has("rope_theta") ? positive_number(config.at("rope_theta")) : fallback;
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
  return given ? positive_number(*given) : static_cast<double>(fallback);
}

void scale_llama3(Rope& rope, const JsonView& parameters, double original) {
  const double factor = positive_number(parameters.at("factor"));
  const double few_turns = parameters.at("low_freq_factor").number();
  const double many_turns = parameters.at("high_freq_factor").number();
  if (many_turns < few_turns)
    parameters.at("high_freq_factor").fail("is below low_freq_factor", "correct the config");
  for (float& frequency : rope.frequencies) {
    const double turns = original * frequency / kFullTurn;
    frequency = blend(frequency, factor, (turns - few_turns) / (many_turns - few_turns));
  }
}

void scale_longrope(Rope& rope, const JsonView& parameters, double original) {
  const auto divided_by = [&](const char* key) {
    const std::vector<JsonView> factors = parameters.at(key).items();
    if (factors.size() != rope.frequencies.size())
      parameters.at(key).fail("should have a value for each pair that turns", "correct the config");
    std::vector<float> frequencies = rope.frequencies;
    for (size_t i = 0; i < factors.size(); ++i)
      frequencies[i] /= static_cast<float>(positive_number(factors[i]));
    return frequencies;
  };
  std::vector<float> long_frequencies = divided_by("long_factor");
  rope.frequencies = divided_by("short_factor");
  if (long_frequencies != rope.frequencies) {
    rope.long_frequencies = std::move(long_frequencies);
    rope.short_context = static_cast<size_t>(std::fmin(original, kMaxContext));
  }
  rope.origin.original_context = original;
  const double factor = parameters.number_or("factor", static_cast<double>(rope.context) / original);
  const double usual = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(original));
  rope.amplitude = static_cast<float>(
      parameters.has("attention_factor") ? positive_number(parameters.at("attention_factor")) : usual);
}

double share_of(const JsonView& config, const JsonView& parameters, double fallback) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const std::optional<JsonView> given = parameters.has(kKey) ? parameters.find(kKey) : config.find(kKey);
  if (given && positive_number(*given) > 1) given->fail("should be at most 1", "correct the config");
  return given ? given->number() : fallback;
}

void scale_yarn(Rope& rope, const JsonView& parameters, double original, double theta) {
  const double factor = parameters.has("factor") ? positive_number(parameters.at("factor"))
                                                 : static_cast<double>(rope.context) / original;
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](std::string_view key, double& turns) {
    if (parameters.number_or(key, 0) != 0) turns = positive_number(parameters.at(key));
    return pairs * std::log(original / (turns * kFullTurn)) / std::log(theta);
  };

  double first = pair_that_turns("beta_fast", rope.origin.beta_fast);
  double last = pair_that_turns("beta_slow", rope.origin.beta_slow);
  if (parameters.boolean_or("truncate", !parameters.has_null("truncate"))) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, 2 * pairs - 1);
  const double ramp = last == first ? 0.001 : last - first;
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = blend(rope.frequencies[i], factor, 1 - (static_cast<double>(i) - first) / ramp);
  }
  rope.origin.factor = factor;
  rope.origin.original_context = original;
  rope.amplitude = static_cast<float>(yarn_amplitude(parameters, factor));
  // Qwen's cards tell users to add yarn and leave max_position_embeddings as it is.
  rope.context = std::max(rope.context, static_cast<size_t>(std::fmin(original * factor, 0x1p30)));
}

std::string type_of(const JsonView& parameters) {
  return parameters.string_or("rope_type", parameters.string_or("type", "default"));
}

/// Over the whole of `head_dim`.
Rope whole_rope(const JsonView& config, const JsonView& parameters, size_t head_dim, size_t trained_context,
                double theta) {
  if (head_dim == 0 || head_dim % 2 != 0)
    config.fail("gives heads of odd width, which RoPE cannot rotate", "correct the config");
  if (parameters.has("rope_theta")) theta = positive_number(parameters.at("rope_theta"));
  Rope rope{.frequencies = {}, .context = trained_context};
  // In float32, like transformers: at long contexts its rounding is part of the model.
  for (size_t i = 0; i < head_dim; i += 2) {
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(head_dim)));
  }

  const std::string type = type_of(parameters);
  rope.origin = {theta, type, parameters.number_or("factor", 1)};
  if (type == "linear") {
    for (float& frequency : rope.frequencies)
      frequency = blend(frequency, positive_number(parameters.at("factor")), 0);
  } else if (type == "llama3") {
    scale_llama3(rope, parameters, original_context(config, parameters, rope.context));
  } else if (type == "yarn") {
    scale_yarn(rope, parameters, original_context(config, parameters, rope.context), theta);
  } else if (type == "longrope" || type == "su") {
    scale_longrope(rope, parameters, original_context(config, parameters, rope.context));
  } else if (type == "proportional") {
    const auto turning =
        static_cast<size_t>(share_of(config, parameters, 1) * static_cast<double>(head_dim) / 2);
    const double factor = parameters.has("factor") ? positive_number(parameters.at("factor")) : 1;
    for (size_t i = 0; i < rope.frequencies.size(); ++i)
      rope.frequencies[i] = i < turning ? blend(rope.frequencies[i], factor, 0) : 0;
  } else if (type != "default") {
    refuse_unsupported(parameters, fmt::format("asks for RoPE type {}, which bitfold cannot run", type),
                       "it runs default, linear, llama3, yarn, longrope and proportional, and can still "
                       "compress this model");
  }
  return rope;
}

}  // namespace

JsonView rope_parameters_of(const JsonView& config, const RopeDefaults& defaults) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const std::optional<JsonView> block = config.find(key);
    if (!block || block->members().empty()) continue;
    for (const auto& [name, value] : block->members()) {
      if (!value.is_object()) continue;
      refuse_unsupported(value, "gives one type of layer its own RoPE, which this architecture does not have",
                         kStillCompresses);
    }
    return *block;
  }
  return JsonView::parse(defaults.parameters, config.origin());
}

Rope read_rope(const JsonView& config, size_t head_dim, size_t trained_context,
               const RopeDefaults& defaults) {
  const JsonView parameters = rope_parameters_of(config, defaults);
  const double theta = theta_of(config, parameters, defaults.theta);
  if (!defaults.share || type_of(parameters) == "proportional")
    return make_rope(config, parameters, head_dim, trained_context, theta);
  const double width = static_cast<double>(head_dim) * share_of(config, parameters, *defaults.share);
  return whole_rope(config, parameters, static_cast<size_t>(width), trained_context, theta);
}

Rope make_rope(const JsonView& config, const JsonView& parameters, size_t head_dim, size_t trained_context,
               double theta) {
  for (const JsonView& scope : {config, parameters}) {
    if (scope.number_or("partial_rotary_factor", 1) == 1 || type_of(parameters) == "proportional") continue;
    refuse_unsupported(scope.at("partial_rotary_factor"),
                       "asks for partial RoPE, which this architecture does not have", kStillCompresses);
  }
  return whole_rope(config, parameters, head_dim, trained_context, theta);
}

}  // namespace bitfold
