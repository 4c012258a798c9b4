// From options by name to what the jobs take. The program and the public API share these.
#pragma once

#include "api/run_options.h"
#include "jobs/compress/compress.h"
#include "jobs/evaluate.h"
#include "jobs/verify/verify.h"

namespace bitfold {

/// `method` is a name, and perhaps a colon and a preset.
const Format& format_of(const std::string& method);
/// Refuses the options of other formats.
Method parse_method(const Format& format, const std::string& method, const Options& options);

/// `--include`, `--exclude` and `--seed`, which every method takes.
std::vector<OptionSpec> recipe_options();
Recipe parse_recipe(const Options& options);

std::vector<OptionSpec> calibration_options();
CalibrationRequest calibration_request(const Options& options);

/// From `--dtype`.
std::optional<DType> dense_dtype(const Options& options);

OptionSpec force_option();
/// The general options of a compression, and then each method's own.
std::vector<OptionGroup> compress_options();
/// Downloads the source if need be, once all else has been checked. Only a leader checks `output`.
CompressRequest compress_request(const std::string& source, const fs::path& output, const Options& options,
                                 Reporter& reporter, bool leads = true);

std::vector<OptionSpec> scored_text_options();
ScoredText scored_text(const Options& options);
OptionSpec reference_option();

OptionSpec source_option();
/// Finds or downloads `model` and what `--source` names, and verifies.
Verification verify_named(const std::string& model, const Options& options, Reporter& reporter);

}  // namespace bitfold
