#include "api/requests.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/gguf/gguf_file.h"
#include "formats/gguf/gguf.h"
#include "formats/registry.h"
#include "jobs/locate.h"

namespace bitfold {
namespace {

/// From `--method`, `--like`, or both if they agree; or else from the output's name.
const Format& choose_format(const Options& options, const std::optional<JsonView>& like, bool names_gguf) {
  const std::optional<std::string> method = options.text("--method");
  if (!like) return format_of(method.value_or(names_gguf ? "gguf" : "compressed-tensors"));
  const Format& described = format_named(describe_manifest(*like).method);
  if (method && &format_of(*method) != &described) {
    options.fail("--method", fmt::format("--like names a manifest of {}", described.info().name),
                 "leave one of them out");
  }
  return described;
}

/// Statistics are just what `quick` needs, and a higher effort has to run the model itself.
Options with_effort_of_statistics(Options options) {
  if (!options.has("--statistics")) return options;
  for (const OptionSpec& spec : calibration_options()) {
    if (options.has(spec.name))
      options.fail(spec.name, "--statistics takes the place of a text", "leave one of them out");
  }
  if (!options.has("--effort")) options.add("--effort", "quick");
  if (options.text("--effort") != "quick")
    options.fail("--effort", "--statistics serves only for quick", "leave --effort out");
  return options;
}

}  // namespace

const Format& format_of(const std::string& method) {
  return format_named(method.substr(0, method.find(':')));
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

Method parse_method(const Format& format, const std::string& method, const Options& options) {
  for (const Format* other : all_formats()) {
    for (const OptionSpec& spec : other->info().options) {
      if (!options.has(spec.name) ||
          std::ranges::count(format.info().options, spec.name, &OptionSpec::name) > 0)
        continue;
      if (std::ranges::count(std::array{size_option(), bits_option(), set_option()}, spec.name,
                             &OptionSpec::name) > 0)
        options.fail(spec.name, format.info().name + " has no such choice of widths",
                     "leave it out, or use another method");
      options.fail(spec.name,
                   fmt::format("that is an option of {}, not of {}", other->info().name, format.info().name),
                   "leave it out");
    }
  }
  const size_t colon = method.find(':');
  return Method(format, colon == std::string::npos ? "" : method.substr(colon + 1), options);
}

Recipe parse_recipe(const Options& options) {
  return {.include = options.list("--include"),
          .exclude = options.list("--exclude"),
          .seed = static_cast<uint64_t>(options.integer("--seed", 0).value_or(0)),
          .has_text = options.has("--calibration")};
}

std::vector<OptionSpec> calibration_options() {
  return {
      {"--calibration", "FILE", "Text for methods that calibrate (default: sampled from the model itself)"},
      {"--calibration-tokens", "N",
       "Tokens to calibrate on (default 32768; a quarter at quick, and twice at best)"},
      {"--calibration-share", "S",
       "With --effort: how much of the text is the file's, up to 1 (default 0.5)"},
      {"--no-folding", "", "Keep each weight at the source's scale, for adapters that were trained on it"}};
}

CalibrationRequest calibration_request(const Options& options) {
  CalibrationRequest request{.file = options.text("--calibration")};
  request.tokens = options.integer("--calibration-tokens", 2, int64_t{1} << 30);
  request.file_share = options.number("--calibration-share", 0.01, 1).value_or(request.file_share);
  if (options.has("--calibration-share") && !request.file)
    options.fail("--calibration-share", "there is no file to take a share from", "add --calibration FILE");
  request.folds = !options.has("--no-folding");
  return request;
}

std::optional<DType> dense_dtype(const Options& options) {
  const std::optional<std::string> name = options.text("--dtype");
  if (!name) return std::nullopt;
  const std::optional<DType> dtype = parse_dense_float(*name);
  if (!dtype) options.fail("--dtype", "that type is not supported", "use one of: bf16, f16, f32");
  return dtype;
}

OptionSpec force_option() { return {"--force", "", "Replace OUT if it exists"}; }

std::vector<OptionGroup> compress_options() {
  const std::vector<OptionSpec> usual = {
      size_option(),
      bits_option(),
      effort_option(),
      {"--method", "M[:PRESET]", "From those below (default: gguf for OUT.gguf, or else compressed-tensors)"},
      force_option()};
  std::vector<OptionSpec> others = {
      set_option(),
      {"--like", "MANIFEST", "Take the method and its options from a manifest or a checkpoint"},
      {"--statistics", "FILE", "Calibrate on what bitfold.torch.calibrate has measured, for any model"},
      {"--dtype", "TYPE", "bf16, f16 or f32, for what stays dense (default: as in the source)"},
      {"--dry-run", "", "Read headers only, and print the plan"}};
  for (const auto& more : {recipe_options(), calibration_options()}) {
    std::ranges::copy(more, std::back_inserter(others));
  }
  std::vector<OptionGroup> groups = {{"Options", usual}, {"More options", others}, machine_options()};
  for (const Format* format : all_formats()) {
    const MethodInfo& method = format->info();
    if (method.presets.empty()) continue;
    groups.push_back(
        {fmt::format("--method {} ({}; presets {})", method.name, method.summary, join(method.presets)),
         method.options});
  }
  return groups;
}

CompressRequest compress_request(const std::string& source, const fs::path& output, const Options& options,
                                 Reporter& reporter, bool leads) {
  CompressRequest request{.destination = {output, options.has("--force")},
                          .dry_run = options.has("--dry-run")};
  request.recipe = parse_recipe(options);
  if (const auto like = options.text("--like"))
    request.recipe.like = read_manifest(locate_model(*like, Need::Headers, reporter));
  const bool names_gguf = gguf::has_gguf_name(output);
  const Format& format = choose_format(options, request.recipe.like, names_gguf);
  if (names_gguf && &format != &gguf::format()) {
    throw UsageError(output.string(),
                     fmt::format("that names a GGUF, but {} writes a folder", format.info().name),
                     "use --method gguf:TYPE, or another name");
  }
  request.method =
      parse_method(format, options.text("--method").value_or(""), with_effort_of_statistics(options));
  request.statistics_file = options.text("--statistics");
  request.recipe.dtype = dense_dtype(options);
  request.calibration = calibration_request(options);
  if (leads && !request.dry_run) request.destination.require_vacant();
  request.source = locate_model(source, request.dry_run ? Need::Headers : Need::Weights, reporter);
  return request;
}

std::vector<OptionSpec> scored_text_options() {
  return {{"--text", "FILE", "The text to score (default: a short, varied one of bitfold's own)"},
          {"--context", "N", "Tokens in a window (default 2048, or the model's limit)"},
          {"--max-tokens", "N", "Read only the first N tokens of the text"}};
}

ScoredText scored_text(const Options& options) {
  return {options.text("--text"), options.integer("--context", 2, kMaxTokens),
          options.integer("--max-tokens", 2, kMaxTokens)};
}

OptionSpec reference_option() {
  return {"--reference", "DENSE", "Also report KL divergence from this model, and top-1 agreement with it"};
}

OptionSpec source_option() {
  return {"--source", "DENSE", "Also rank the layers by their error against this model"};
}

Verification verify_named(const std::string& model, const Options& options, Reporter& reporter) {
  Runtime runtime(cpu_runtime_options(options));
  const fs::path path = locate_model(model, Need::Weights, reporter);
  std::optional<fs::path> source;
  if (const auto dense = options.text("--source")) source = locate_model(*dense, Need::Weights, reporter);
  return verify(path, source, runtime, reporter);
}

}  // namespace bitfold
