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

/// The block that counts: the older one, if it says anything.
JsonView parameters_of(const JsonView& config) {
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
  return JsonView::parse("{}", config.origin());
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

/// transformers' factor for each frequency. It switches lists as a text grows, so they must be equal.
void scale_by_factors(Rope& rope, const JsonView& parameters) {
  const auto list = [&](const char* key) {
    return parameters.has(key) ? parameters.at(key).items() : std::vector<JsonView>{};
  };
  const std::vector<JsonView> factors = list("short_factor");
  if (!parameters.has("attention_factor") ||
      !std::ranges::equal(factors, list("long_factor"), {}, &JsonView::number, &JsonView::number)) {
    refuse_unsupported(
        parameters,
        "asks for RoPE type longrope, which bitfold cannot run unless it is the same at every length",
        kStillCompresses);
  }
  if (factors.size() != rope.frequencies.size())
    parameters.at("short_factor").fail("should have half a head's values", "correct the config");
  for (size_t i = 0; i < factors.size(); ++i)
    rope.frequencies[i] /= static_cast<float>(positive_number(factors[i]));
  rope.amplitude = static_cast<float>(positive_number(parameters.at("attention_factor")));
}

void scale_yarn(Rope& rope, const JsonView& parameters, double original, double theta) {
  const double factor = parameters.has("factor") ? positive_number(parameters.at("factor"))
                                                 : static_cast<double>(rope.context) / original;
  const auto pairs = static_cast<double>(rope.frequencies.size());
  const auto pair_that_turns = [&](std::string_view key, double usual) {
    const double turns = parameters.number_or(key, 0) == 0 ? usual : positive_number(parameters.at(key));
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
  for (size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = blend(rope.frequencies[i], factor, 1 - (static_cast<double>(i) - first) / ramp);
  }
  rope.origin.factor = factor;
  rope.origin.original_context = original;
  rope.amplitude = static_cast<float>(yarn_amplitude(parameters, factor));
  // Qwen's cards tell users to add yarn and leave max_position_embeddings as it is.
  rope.context = std::max(rope.context, static_cast<size_t>(std::fmin(original * factor, 0x1p30)));
}

}  // namespace

Rope read_rope(const JsonView& config, size_t head_dim, size_t trained_context, double default_theta) {
  const JsonView parameters = parameters_of(config);
  return make_rope(config, parameters, head_dim, trained_context,
                   theta_of(config, parameters, default_theta));
}

Rope make_rope(const JsonView& config, const JsonView& parameters, size_t head_dim, size_t trained_context,
               double theta) {
  if (head_dim % 2 != 0)
    config.fail("gives heads of odd width, which RoPE cannot rotate", "correct the config");
  if (parameters.has("rope_theta")) theta = positive_number(parameters.at("rope_theta"));
  Rope rope{.frequencies = {}, .context = trained_context};
  for (const JsonView& scope : {config, parameters}) {
    if (scope.number_or("partial_rotary_factor", 1) == 1) continue;
    refuse_unsupported(scope.at("partial_rotary_factor"), "asks for partial RoPE, which bitfold cannot run",
                       kStillCompresses);
  }
  // In float32, like transformers: at long contexts its rounding is part of the model.
  for (size_t i = 0; i < head_dim; i += 2) {
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(head_dim)));
  }

  const std::string type = parameters.string_or("rope_type", parameters.string_or("type", "default"));
  rope.origin = {theta, type, parameters.number_or("factor", 1)};
  if (type == "linear") {
    for (float& frequency : rope.frequencies)
      frequency = blend(frequency, positive_number(parameters.at("factor")), 0);
  } else if (type == "llama3") {
    scale_llama3(rope, parameters, original_context(config, parameters, rope.context));
  } else if (type == "yarn") {
    scale_yarn(rope, parameters, original_context(config, parameters, rope.context), theta);
  } else if (type == "longrope") {
    scale_by_factors(rope, parameters);
  } else if (type != "default") {
    refuse_unsupported(parameters, fmt::format("asks for RoPE type {}, which bitfold cannot run", type),
                       "it runs default, linear, llama3 and yarn, and can still compress this model");
  }
  return rope;
}

}  // namespace bitfold
