#include "formats/slidesparse/reader.h"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/modules.h"
#include "formats/bitnet/bitnet.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"

namespace bitfold::slidesparse {
namespace {

/// The names that upstream's converter looks for.
bool names_projection(std::string_view module) {
  constexpr std::array kNames = {"q_proj",    "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj",
                                 "down_proj", "wqkv",   "wo",     "w13",    "w2"};
  return std::ranges::any_of(kNames, [&](const char* name) { return module.ends_with(name); });
}

/// A projection's inputs according to the config, since a slid width does not tell them.
std::optional<size_t> configured_columns(const Checkpoint& checkpoint, std::string_view module) {
  const std::optional<JsonView>& config = checkpoint.config();
  if (!config || !config->has("hidden_size")) return std::nullopt;
  if (module.ends_with("down_proj") || module.ends_with("w2")) return config->at("intermediate_size").count();
  if ((module.ends_with(".o_proj") || module.ends_with(".wo")) && config->has("head_dim")) {
    return config->at("num_attention_heads").count() * config->at("head_dim").count();
  }
  return config->at("hidden_size").count();
}

/// The modules that were converted, with their widths before any slide. Those are unknown without a config.
std::map<std::string, std::optional<size_t>> converted_modules(const Checkpoint& checkpoint,
                                                               const std::optional<Manifest>& report) {
  std::map<std::string, std::optional<size_t>> modules;
  if (report) {
    for (const Layer& layer : report->layers) {
      checkpoint.check(layer.module, [&] { checkpoint.at(layer.module + ".weight"); });  // a missing shard
      modules[layer.module] = layer.columns;
    }
    return modules;
  }
  for (const std::string& module : modules_with(checkpoint, ".weight")) {
    if (names_projection(module)) modules[module] = configured_columns(checkpoint, module);
  }
  return modules;
}

std::unique_ptr<SlidRows> open_rows(const Checkpoint& checkpoint, const Settings& settings,
                                    const std::string& module, std::optional<size_t> columns) {
  if (settings.skip_slide || !settings.pattern.prunes())
    return std::make_unique<SlidRows>(checkpoint, module, std::nullopt);
  if (!columns) {
    throw Error(checkpoint.path().string(),
                fmt::format("nothing says how wide {} was before its slide", module),
                fmt::format("restore its {} or its config.json", kReportFile));
  }
  return std::make_unique<SlidRows>(checkpoint, module, SlidRows::Slide{settings.pattern, *columns});
}

Manifest expect_manifest(const JsonView& json) {
  std::optional<Manifest> manifest = parse_manifest(json);
  if (!manifest) json.fail("is not a SlideSparse manifest", "restore the file that the converter wrote");
  return std::move(*manifest);
}

/// Upstream's benchmarks convert BitNet twice. The first report lists its sub-norms, and the second names it.
bool tells_of_bitnet(const JsonView& report, const std::optional<JsonView>& quantization,
                     const ScaledRows& rows) {
  const auto is_sub_norm = [](const std::string& name) { return contains(name, "_sub_norm."); };
  if (std::ranges::any_of(parse_manifest(report)->skipped, is_sub_norm)) return true;
  return quantization && quantization->string_or("quantization_status", "") == "frozen" &&
         rows.stored_scales() != nullptr && rows.stored_scales()->elements() == 1 &&
         contains(ascii_lower(report.string_or("input_dir", "")), bitnet::kMethod);
}

}  // namespace

// Upstream leaves config.json as it was, so the manifests and the tensors come first.
SlideSparseReader::SlideSparseReader(const Checkpoint& checkpoint, const Manifest& manifest,
                                     std::optional<JsonView> report)
    : ScaledRowsReader(checkpoint, {.method = std::string(kMethod), .notes = manifest.notes()}),
      origin_(checkpoint.path().string()),
      settings_(manifest.settings),
      report_(std::move(report)) {
  const std::optional<JsonView> quantization = find_quantization(checkpoint, compressed_tensors::kMethod);
  if (quantization) compressed_tensors::follow_config(*quantization, *this);

  const std::optional<Manifest> reported = report_ ? parse_manifest(*report_) : std::nullopt;
  settings_.ternary = reported && reported->settings.ternary;
  const auto widths = converted_modules(checkpoint, reported);
  const auto scheme_of = [&](const ScaledRows& rows) {
    settings_.dtype = rows.dtype();
    settings_.compress = static_cast<const SlidRows&>(rows).is_compressed();
    return settings_.scheme();
  };
  for (const std::string& module : modules_with(checkpoint, ".weight")) {
    const auto open_module = [&] { return open_rows(checkpoint, settings_, module, widths.at(module)); };
    if (!widths.contains(module)) {
      add_if_scaled(module);
    } else if (const ScaledRows* rows = add(module, open_module, scheme_of)) {
      converted_[module] = static_cast<const SlidRows*>(rows);
    }
  }
  require_modules();
  bitnet::refuse_if_relabelled(checkpoint, *this,
                               report_ && tells_of_bitnet(*report_, quantization, first_rows()));
}

JsonView SlideSparseReader::manifest() const {
  return report_ ? *report_ : settings_as_manifest(settings_, origin_);
}

double SlideSparseReader::largest_relative_error(const CompressedModule& module) const {
  return settings_.pattern.prunes() ? kCoarsestError : ScaledRowsReader::largest_relative_error(module);
}

bool SlideSparseReader::is_rearranged() const {
  return std::ranges::any_of(
      converted_, [](const auto& entry) { return entry.second->slide() || entry.second->is_compressed(); });
}

std::unique_ptr<SlideSparseReader> open(const Checkpoint& checkpoint) {
  const std::optional<JsonView> config = checkpoint.side_json(kConfigFile);
  const std::optional<JsonView> report_json = checkpoint.side_json(kReportFile);
  const std::optional<Manifest> report = report_json ? parse_manifest(*report_json) : std::nullopt;
  if (!config && !report) return nullptr;
  // Manifests beside a lone file that they do not list belong to some other file.
  if (report && !fs::is_directory(checkpoint.path()) &&
      std::ranges::count(report->files, checkpoint.path().filename().string()) == 0) {
    return nullptr;
  }
  return std::make_unique<SlideSparseReader>(checkpoint, config ? expect_manifest(*config) : *report,
                                             report ? report_json : std::nullopt);
}

std::unique_ptr<ScaledRowsReader> open_source(const Checkpoint& checkpoint) {
  std::unique_ptr<ScaledRowsReader> reader = open(checkpoint);
  if (!reader) reader = bitnet::open(checkpoint);
  return reader || compressed_tensors::has_packed_weights(checkpoint) ? std::move(reader)
                                                                      : compressed_tensors::open(checkpoint);
}

}  // namespace bitfold::slidesparse
