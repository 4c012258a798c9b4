#include "cli/method_options.h"

#include <fmt/core.h>

#include "formats/registry.h"

namespace bitfold::cli {

const Format& parse_method(const std::string& text, Recipe& recipe) {
  const size_t colon = text.find(':');
  if (colon != std::string::npos) recipe.preset = text.substr(colon + 1);
  return format_named(text.substr(0, colon));
}

std::vector<OptionSpec> recipe_options() {
  return {{.name = "--include",
           .value = "GLOB",
           .help = "Compress only modules whose whole name matches",
           .repeatable = true},
          {.name = "--exclude",
           .value = "GLOB",
           .help = "Leave modules whose whole name matches dense",
           .repeatable = true},
          {"--seed", "N", "Seed for a method's random choices (default 0)"}};
}

void apply_options(const Options& options, const Format& format, Recipe& recipe) {
  for (const OptionSpec& spec : format.info().options) {
    for (const std::string& value : options.list(spec.name)) recipe.options.add(spec.name, value);
  }
  for (const Format* other : all_formats()) {
    for (const OptionSpec& spec : other->info().options) {
      if (!options.has(spec.name) || recipe.options.has(spec.name)) continue;
      options.fail(spec.name,
                   fmt::format("that is an option of {}, not of {}", other->info().name, format.info().name),
                   "leave it out");
    }
  }
  recipe.include = options.list("--include");
  recipe.exclude = options.list("--exclude");
  recipe.seed = options.integer("--seed", 0).value_or(0);
}

std::vector<OptionSpec> calibration_options() {
  return {
      {"--calibration", "FILE", "Text for methods that calibrate (default: sampled from the model itself)"},
      {"--calibration-tokens", "N",
       fmt::format("Tokens to calibrate on (default {})", CalibrationRequest::kDefaultTokens)}};
}

CalibrationRequest calibration_request(const Options& options) {
  CalibrationRequest request{.file = options.text("--calibration")};
  request.tokens = options.integer("--calibration-tokens", 2, int64_t{1} << 30).value_or(request.tokens);
  return request;
}

std::vector<OptionSpec> scored_text_options() {
  return {{.name = "--text", .value = "FILE", .help = "The text to score", .required = true},
          {"--context", "N", "Tokens in a window (default 2048, or the model's limit)"},
          {"--max-tokens", "N", "Read only the first N tokens of the text"}};
}

ScoredText scored_text(const Options& options) {
  constexpr int64_t kMaxTokens = int64_t{1} << 40;
  return {*options.text("--text"), options.integer("--context", 2, kMaxTokens),
          options.integer("--max-tokens", 2, kMaxTokens)};
}

}  // namespace bitfold::cli
