// The options that `compare` shares with `compress` and `eval`.
#pragma once

#include "cli/command.h"
#include "formats/format.h"
#include "jobs/calibration_text.h"
#include "jobs/evaluate.h"

namespace bitfold::cli {

/// From "M[:PRESET]". Sets the recipe's preset.
const Format& parse_method(const std::string& text, Recipe& recipe);

/// `--include`, `--exclude` and `--seed`, which every method takes.
std::vector<OptionSpec> recipe_options();
/// Takes those, and the format's own. An option that belongs only to another method is a mistake.
void apply_options(const Options& options, const Format& format, Recipe& recipe);

std::vector<OptionSpec> calibration_options();
CalibrationRequest calibration_request(const Options& options);

std::vector<OptionSpec> scored_text_options();
ScoredText scored_text(const Options& options);

}  // namespace bitfold::cli
