// The commands that read and write checkpoints without running them.
#include <fmt/core.h>

#include "api/reports.h"
#include "api/requests.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "cli/command.h"
#include "cli/summary_report.h"
#include "containers/gguf/gguf_file.h"
#include "formats/gguf/gguf.h"
#include "jobs/compress/compress.h"
#include "jobs/export.h"
#include "jobs/locate.h"

namespace bitfold::cli {
namespace {

OptionSpec out_argument() {
  return {.name = "OUT", .help = "The folder to create, or a .gguf file", .required = true};
}

void print_compression(const CompressRequest& request, const CompressResult& result, const Options& options) {
  const std::string outcome =
      request.dry_run ? "nothing (dry run)"
                      : fmt::format("{} in {}", request.destination.name(), format_duration(result.seconds));
  std::string text =
      summary_text(result.summary, {{"source size", format_bytes(result.source_bytes)}, {"wrote", outcome}});
  if (!request.dry_run) {
    text += fmt::format("\nTo load it with {}:\n", result.loading.tool);
    for (const std::string_view line : split(result.loading.example, '\n'))
      text += fmt::format("  {}\n", printable(line));
  }
  print_result(options, compression_json(result), text);
}

void run_compress(const Options& options, Console& console, Communicator& ranks) {
  const bool leads = ranks.leads();
  Runtime runtime(runtime_options(options));
  const CompressRequest request =
      compress_request(*options.text("SOURCE"), *options.text("OUT"), options, console, leads);
  const CompressResult result = compress(request, runtime, console, ranks);
  if (leads) print_compression(request, result, options);
}

void run_inspect(const Options& options, Console& console) {
  const Summary summary = inspect(locate_model(*options.text("PATH"), Need::Headers, console));
  print_result(options, summary_json(summary), summary_text(summary));
}

void run_export(const Options& options, Console& console) {
  const std::optional<DType> dtype = dense_dtype(options);
  Runtime runtime(cpu_runtime_options(options));
  const Destination destination{*options.text("OUT"), options.has("--force")};
  destination.require_vacant();
  const fs::path model = locate_model(*options.text("MODEL"), Need::Weights, console);
  if (gguf::has_gguf_name(destination.name())) {
    const CompressRequest request{model, destination, gguf::repacking(), {.dtype = dtype}};
    return print_compression(request, compress(request, runtime, console), options);
  }
  const ExportResult result = export_dense(model, destination, dtype, runtime, console);

  const std::string type = ascii_lower(dtype_name(result.dtype));
  std::string text = format_table(
      {{"wrote", fmt::format("{} ({}, {})", destination.name(), type, format_bytes(result.size_bytes))}});
  for (const std::string& note : result.notes) text += printable(note) + '\n';
  print_result(options, {{"dtype", type}, {"size_bytes", result.size_bytes}, {"notes", result.notes}}, text);
}

}  // namespace

Command compress_command(Communicator& ranks) {
  std::vector<OptionGroup> groups = compress_options();
  groups.insert(groups.begin(), {"Options", {model_argument("SOURCE"), out_argument()}});
  return {"compress",
          "Compress a checkpoint",
          "bitfold compress HuggingFaceTB/SmolLM2-135M-Instruct smol.gguf",
          groups,
          [&ranks](const Options& options, Console& console) { run_compress(options, console, ranks); },
          /*shared=*/true};
}

Command inspect_command() {
  return {"inspect",
          "Describe a checkpoint or a bare manifest",
          "bitfold inspect smol-qint8",
          {{"Options",
            {{.name = "PATH",
              .help = "A folder, a .safetensors or .gguf file, a manifest, or a Hub name",
              .required = true}}}},
          run_inspect};
}

Command export_command() {
  return {"export",
          "Write a dense checkpoint for transformers, or the same codes as a GGUF",
          "bitfold export smol-qint8 smol-dense --dtype bf16",
          {{"Options",
            {model_argument("MODEL"),
             out_argument(),
             {"--dtype", "TYPE", "bf16, f16 or f32 for every float tensor (default: each keeps its own)"},
             force_option()}},
           machine_options()},
          run_export};
}

}  // namespace bitfold::cli
