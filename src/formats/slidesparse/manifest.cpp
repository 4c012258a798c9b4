#include "formats/slidesparse/manifest.h"

#include <algorithm>
#include <map>

#include <fmt/core.h>

#include "base/json/json.h"
#include "containers/modules.h"
#include "formats/provenance.h"
#include "weights/codes.h"

namespace bitfold::slidesparse {
namespace {

constexpr std::string_view kRestore = "restore the file that the converter wrote";

// Reading.

bool is_pattern(const JsonView& json) {
  return json.is_object() && json.has("Z") && json.has("L") && json.has("window_size");
}

Sparsity parse_pattern(const JsonView& json) {
  if (json.at("Z").count() != kZeros) {
    json.at("Z").fail("is not 2, the only value that can be slid", kRestore);
  }
  const JsonView length = json.at("L");
  if (!Sparsity::allows(length.count())) {
    length.fail(fmt::format("is not an even number from 2 to {}", kMaxGroupSize), kRestore);
  }
  return {length.count()};
}

void parse_dtype_of(const JsonView& json, Settings& settings) {
  const std::optional<JsonView> name = json.find("output_dtype");
  if (!name) return;
  settings.dtype = parse_code_type(name->string());
  if (!settings.dtype) name->fail("is not a type that the format stores", kRestore);
}

void parse_options(const JsonView& json, Settings& settings) {
  if (const std::optional<JsonView> mode = json.find("mode")) {
    settings.mode = static_cast<PruningMode>(
        std::find(kModeNames.begin(), kModeNames.end() - 1, mode->string()) - kModeNames.begin());
  }
  settings.skip_prune = json.boolean_or("skip_prune", false);
  settings.skip_slide = json.boolean_or("skip_slide", false);
  settings.compress = !json.boolean_or("skip_compress", true);
  settings.ternary = json.boolean_or("bitnet", false);
  parse_dtype_of(json, settings);
}

void parse_layer(const JsonView& json, Manifest& manifest) {
  const std::string key = json.at("key").string();
  const std::string module = module_of_weight(key).value_or(key);
  const JsonView result = json.at("result");
  const std::vector<JsonView> shape = result.at("original_shape").items();
  const auto is_size = [](const JsonView& size) { return size.count() > 0 && size.count() <= INT32_MAX; };
  if (shape.size() != 2 || !std::ranges::all_of(shape, is_size)) {
    result.at("original_shape").fail("is not the shape of a matrix", kRestore);
  }
  manifest.layers.push_back({module, shape[0].count(), shape[1].count()});

  for (const JsonView& stage : result.at("stages").items()) {
    const std::string& name = stage.at("name").string();
    manifest.settings.ternary |= name == "quant_prune";
    manifest.opaque |= name == "compress";
    parse_dtype_of(stage, manifest.settings);
  }
}

// Writing.

double ratio(size_t part, size_t whole) { return static_cast<double>(part) / static_cast<double>(whole); }

Json pattern_json(Sparsity pattern) {
  return {{"Z", kZeros},
          {"L", pattern.group_size},
          {"N", pattern.group_size / 2},
          {"window_size", kWindowSize},
          {"stride", kZeros},
          {"num_windows", pattern.windows()},
          {"expand_ratio", ratio(pattern.slid_group_size(), pattern.group_size)},
          {"in_group_size", pattern.group_size},
          {"out_group_size", pattern.slid_group_size()}};
}

Json options_json(const Settings& settings) {
  return {{"mode", kModeNames[static_cast<size_t>(settings.mode)]},
          {"skip_prune", settings.skip_prune},
          {"skip_slide", settings.skip_slide},
          {"skip_compress", !settings.compress}};
}

Json config_json(const Settings& settings) {
  Json config = pattern_json(settings.pattern);
  config["extra"] = options_json(settings);
  return config;
}

/// What happens before the slide. Only `convert` is not upstream's, which ternarises every float.
Json dense_stages(const Settings& settings, const Layer& layer) {
  Json stages = Json::array();
  const auto add = [&](const char* name, bool with_dtype, bool with_check) {
    Json& stage = stages.emplace_back(Json{{"name", name}, {"shape", {layer.rows, layer.columns}}});
    if (with_dtype) stage["output_dtype"] = code_type_name(*settings.dtype);
    if (with_check) {
      stage.update({{"ZL_valid", layer.sparse_share == 1}, {"ZL_valid_ratio", layer.sparse_share}});
    }
  };
  if (settings.ternary) {
    add("quant_prune", true, true);
    return stages;
  }
  if (is_dense_float(layer.source->dtype)) add("convert", true, false);
  if (!settings.skip_prune) add("prune", false, true);
  return stages;
}

Json slide_stage(Sparsity pattern, const Layer& layer) {
  const size_t slid = pattern.slid_columns(layer.columns);
  return {{"name", "slide"},
          {"shape", {layer.rows, slid}},
          {"2to4_valid", true},  // or the conversion would have failed
          {"2to4_violation_ratio", 0.0},
          {"slide_metadata",
           {{"original_k", layer.columns},
            {"padded_k", pattern.padded_columns(layer.columns)},
            {"output_k", slid},
            {"expand_ratio", ratio(slid, layer.columns)},
            {"config", pattern_json(pattern)}}}};
}

Json compress_stage(const Settings& settings, const Layer& layer, size_t slid) {
  const Shape values = {layer.rows, slid / 2};
  const Shape lanes = {layer.rows, slid / kWindowSize};
  return {{"name", "compress_fake"},
          {"values_shape", values},
          {"meta_shape", lanes},
          {"compress_info",
           {{"original_shape", {layer.rows, slid}},
            {"values_shape", values},
            {"metadata_shape", lanes},
            {"compression_type", "fake_2to4"},
            {"dtype", code_type_name(*settings.dtype)}}}};
}

Json layer_json(const Settings& settings, const Layer& layer) {
  Json stages = dense_stages(settings, layer);
  size_t columns = layer.columns;
  if (!settings.skip_slide) {
    stages.push_back(slide_stage(settings.pattern, layer));
    columns = settings.pattern.slid_columns(columns);
  }
  if (settings.compress) {
    stages.push_back(compress_stage(settings, layer, columns));
    columns /= 2;
  }
  return {{"key", layer.module + ".weight"},
          {"result",
           {{"original_shape", {layer.rows, layer.columns}},
            {"final_shape", {layer.rows, columns}},
            {"stages", stages}}}};
}

/// In the order in which the source stores its tensors.
Json files_json(const Settings& settings, const Checkpoint& source, const std::vector<Layer>& layers) {
  std::multimap<const Tensor*, const Layer*> made_from;
  for (const Layer& layer : layers) made_from.emplace(layer.source, &layer);
  Json files = Json::array();
  const MappedFile* current = nullptr;
  for (const Tensor& tensor : source.tensors()) {
    if (std::exchange(current, tensor.file.get()) != tensor.file.get()) {
      files.push_back({{"file", current->path().filename().string()},
                       {"layers", Json::array()},
                       {"skipped", Json::array()}});
    }
    bool replaced = false;  // a tied head is made from the embedding, which stays
    for (auto [entry, end] = made_from.equal_range(&tensor); entry != end; ++entry) {
      files.back()["layers"].push_back(layer_json(settings, *entry->second));
      replaced |= tensor.name == entry->second->module + ".weight";
    }
    if (!replaced) files.back()["skipped"].push_back(tensor.name);
  }
  return files;
}

}  // namespace

std::vector<std::string> Manifest::notes() const {
  std::vector<std::string> notes;
  if (!settings.pattern.prunes()) {
    notes.emplace_back("2:2 prunes nothing, so \"ZL_valid\": false in the report is expected and harmless.");
  }
  if (!settings.skip_slide && !settings.compress && settings.pattern.group_size > kWindowSize) {
    notes.emplace_back("Sliding widens the file for sparse tensor cores. In memory, bitfold undoes it.");
  }
  if (opaque) notes.emplace_back("These weights are opaque cuSPARSELt blobs, which bitfold does not read.");
  return notes;
}

std::optional<Manifest> parse_manifest(const JsonView& json) {
  Manifest manifest;
  if (is_pattern(json)) {
    manifest.settings.pattern = parse_pattern(json);
    if (const std::optional<JsonView> extra = json.find("extra")) parse_options(*extra, manifest.settings);
    return manifest;
  }
  if (!json.is_object() || !json.has("config") || !is_pattern(json.at("config"))) return std::nullopt;
  manifest.settings.pattern = parse_pattern(json.at("config"));
  parse_options(json, manifest.settings);
  for (const JsonView& file : json.at("files").items()) {
    manifest.files.push_back(file.at("file").string());
    for (const JsonView& layer : file.at("layers").items()) parse_layer(layer, manifest);
    if (const std::optional<JsonView> skipped = file.find("skipped")) {
      std::ranges::copy(skipped->strings(), std::back_inserter(manifest.skipped));
    }
  }
  std::ranges::sort(manifest.layers, precedes_in_model, &Layer::module);
  return manifest;
}

JsonView settings_as_manifest(const Settings& settings, const std::string& origin) {
  Json config = config_json(settings);
  config["extra"]["bitnet"] = settings.ternary;
  if (settings.dtype) config["extra"]["output_dtype"] = code_type_name(*settings.dtype);
  return JsonView::parse(dump_json(config), origin);
}

void write_manifests(const fs::path& folder, const Settings& settings, const Checkpoint& source,
                     const std::vector<Layer>& layers, double seconds) {
  Json report = {{"input_dir", Provenance(source).model_id},
                 {"output_dir", "."},
                 {"config", pattern_json(settings.pattern)}};
  report.update(options_json(settings));
  report["use_real_cusparselt"] = !settings.compress;  // upstream's default, even when nothing is compressed
  report["files"] = files_json(settings, source, layers);
  size_t skipped = 0;
  for (const Json& file : report["files"]) skipped += file["skipped"].size();
  report["total_layers_processed"] = layers.size();
  report["total_layers_skipped"] = skipped;
  report["elapsed_time"] = seconds;
  write_text(folder / kReportFile, dump_json(report));
  write_text(folder / kConfigFile, dump_json(config_json(settings)));
}

}  // namespace bitfold::slidesparse
