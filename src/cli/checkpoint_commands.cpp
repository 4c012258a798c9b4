// The commands that read and write checkpoints without running them.
#include <algorithm>

#include <fmt/core.h>

#include "base/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/method_options.h"
#include "cli/summary_report.h"
#include "formats/registry.h"
#include "jobs/compress.h"
#include "jobs/export.h"
#include "jobs/locate.h"

namespace bitfold::cli {
namespace {

OptionSpec out_argument() { return {.name = "OUT", .help = "The folder to create", .required = true}; }
OptionSpec force_option() { return {"--force", "", "Replace OUT if it exists"}; }

Destination destination_of(const Options& options) { return {*options.text("OUT"), options.has("--force")}; }

void choose_method(const Options& options, Console& console, CompressRequest& request) {
  if (const auto method = options.text("--method")) request.format = &parse_method(*method, request.recipe);
  if (const auto like = options.text("--like")) {
    request.recipe.like = read_manifest(locate_model(*like, Need::Headers, console));
    const Format& described = format_named(describe_manifest(*request.recipe.like).method);
    if (request.format != nullptr && request.format != &described) {
      options.fail("--method", fmt::format("--like names a manifest of {}", described.info().name),
                   "leave one of them out");
    }
    request.format = &described;
  }
  if (request.format == nullptr) {
    throw UsageError("compress", "no method was given",
                     "add --method, for example `--method quanto`, or --like");
  }
}

void run_compress(const Options& options, Console& console, Cohort& cohort) {
  CompressRequest request{.destination = destination_of(options), .dry_run = options.has("--dry-run")};
  choose_method(options, console, request);
  apply_options(options, *request.format, request.recipe);
  request.calibration = calibration_request(options);
  Runtime runtime(runtime_options(options));

  const bool leads = cohort.rank() == 0;
  if (leads && !request.dry_run) request.destination.require_vacant();
  request.source =
      locate_model(*options.text("SOURCE"), request.dry_run ? Need::Headers : Need::Weights, console);
  Console::stop_gently_on_interrupt();
  const CompressResult result = compress(request, runtime, console, cohort);
  if (!leads) return;

  Json json = summary_json(result.summary);
  json["source_size_bytes"] = result.source_bytes;
  json["seconds"] = result.seconds;
  const std::string outcome = request.dry_run ? "nothing (dry run)"
                                              : fmt::format("{} in {}", request.destination.path.string(),
                                                            format_duration(result.seconds));
  print_result(
      options, json,
      summary_text(result.summary, {{"source size", format_bytes(result.source_bytes)}, {"wrote", outcome}}));
}

void run_inspect(const Options& options, Console& console) {
  const Summary summary = inspect(locate_model(*options.text("PATH"), Need::Headers, console));
  print_result(options, summary_json(summary), summary_text(summary));
}

void run_export(const Options& options, Console& console) {
  std::optional<DType> dtype;
  if (const auto name = options.text("--dtype")) {
    dtype = parse_dense_float(*name);
    if (!dtype) options.fail("--dtype", "that type is not supported", "use one of: bf16, f16, f32");
  }
  Runtime runtime(runtime_options(options));
  const Destination destination = destination_of(options);
  destination.require_vacant();
  const fs::path model = locate_model(*options.text("MODEL"), Need::Weights, console);
  Console::stop_gently_on_interrupt();
  const ExportResult result = export_dense(model, destination, dtype, runtime, console);

  const std::string type = ascii_lower(dtype_name(result.dtype));
  print_result(options, {{"dtype", type}, {"size_bytes", result.size_bytes}},
               format_table({{"wrote", fmt::format("{} ({}, {})", destination.path.string(), type,
                                                   format_bytes(result.size_bytes))}}));
}

}  // namespace

Command compress_command(Cohort& cohort) {
  std::vector<OptionSpec> general = {
      model_argument("SOURCE"),
      out_argument(),
      {"--method", "M[:PRESET]", "The method, from those below"},
      {"--like", "MANIFEST", "Take the method and its options from a manifest or a checkpoint"},
      {"--dry-run", "", "Read headers only, and print the plan"},
      force_option()};
  for (const auto& more : {recipe_options(), calibration_options()}) {
    std::ranges::copy(more, std::back_inserter(general));
  }
  std::vector<OptionGroup> groups = {{"Options", general}, machine_options()};
  for (const Format* format : all_formats()) {
    const MethodInfo& method = format->info();
    if (method.presets.empty()) continue;
    groups.push_back(
        {fmt::format("--method {} ({}; presets {})", method.name, method.summary, join(method.presets)),
         method.options});
  }
  return {"compress",
          "Compress a checkpoint",
          "bitfold compress HuggingFaceTB/SmolLM2-135M-Instruct smol-qint8 --method quanto",
          groups,
          [&cohort](const Options& options, Console& console) { run_compress(options, console, cohort); },
          /*shared=*/true};
}

Command inspect_command() {
  return {"inspect",
          "Describe a checkpoint or a bare manifest",
          "bitfold inspect smol-qint8",
          {{"Options",
            {{.name = "PATH",
              .help = "A folder, a .safetensors file, a manifest, or a Hub name",
              .required = true}}}},
          run_inspect};
}

Command export_command() {
  return {"export",
          "Write a plain dense checkpoint that transformers loads",
          "bitfold export smol-qint8 smol-dense --dtype bf16",
          {{"Options",
            {model_argument("MODEL"),
             out_argument(),
             {"--dtype", "TYPE", "bf16, f16 or f32 (default: the model's own)"},
             force_option()}},
           machine_options()},
          run_export};
}

}  // namespace bitfold::cli
