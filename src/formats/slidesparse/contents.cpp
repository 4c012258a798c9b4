#include "formats/slidesparse/contents.h"

#include <algorithm>
#include <array>
#include <map>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "containers/modules.h"
#include "formats/slidesparse/model_config.h"

namespace bitfold::slidesparse {
namespace {

/// Nothing if the module has a problem that `verify` has recorded.
std::optional<StoredMatrix> checked(const Checkpoint& checkpoint, const std::string& module,
                                    FunctionRef<StoredMatrix()> open_matrix) {
  std::optional<StoredMatrix> matrix;
  return checkpoint.check(module, [&] { matrix = open_matrix(); }) ? matrix : std::nullopt;
}

void add(Contents& contents, std::optional<StoredMatrix> matrix, std::string scheme) {
  if (!matrix) return;
  contents.description.modules.push_back(matrix->describe(std::move(scheme)));
  contents.index_by_name.emplace(matrix->name(), contents.matrices.size());
  contents.matrices.push_back(std::move(*matrix));
}

/// Every module with a weight, whatever its rank, in the model's order.
std::vector<std::string> module_names(const Checkpoint& checkpoint) {
  std::vector<std::string> names;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (const auto module = module_of_weight(tensor.name)) names.push_back(*module);
  }
  std::ranges::sort(names, precedes_in_model);
  return names;
}

bool has_scale(const Checkpoint& checkpoint, const std::string& module) {
  return checkpoint.find(module + kScaleSuffix) != nullptr;
}

/// Adds the module if it has 8-bit weights or a scale, since neither means anything without the other.
void add_if_scaled(Contents& contents, const Checkpoint& checkpoint, const std::string& module) {
  if (!has_scale(checkpoint, module) && !is_scaled(checkpoint.at(module + ".weight").dtype)) return;
  const auto matrix = checked(checkpoint, module, [&] { return StoredMatrix::unslid(checkpoint, module); });
  if (matrix) add(contents, matrix, std::string(code_type_name(matrix->dtype())));
}

void read_declared_inputs(const JsonView& quantization, Contents& contents) {
  const DeclaredInputs inputs = parse_compressed_tensors(quantization);
  contents.rounds_inputs = inputs == DeclaredInputs::PerToken;
  if (inputs == DeclaredInputs::Static) {
    contents.description.notes.emplace_back(
        "Its activations are not rounded symmetrically token by token, as upstream's runtime needs. bitfold "
        "leaves them in float.");
  }
}

// SlideSparse.

/// The names that upstream's converter looks for.
bool names_projection(std::string_view module) {
  constexpr std::array kNames = {"q_proj",    "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj",
                                 "down_proj", "wqkv",   "wo",     "w13",    "w2"};
  return std::ranges::any_of(kNames, [&](const char* name) { return module.ends_with(name); });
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
  for (const std::string& module : module_names(checkpoint)) {
    if (names_projection(module)) modules[module] = configured_columns(checkpoint, module);
  }
  return modules;
}

StoredMatrix converted_matrix(const Checkpoint& checkpoint, const Settings& settings,
                              const std::string& module, std::optional<size_t> columns) {
  if (settings.skip_slide || !settings.pattern.prunes()) return StoredMatrix::unslid(checkpoint, module);
  if (!columns) {
    throw Error(checkpoint.path().string(),
                fmt::format("nothing says how wide {} was before its slide", module),
                fmt::format("restore its {} or its config.json", kReportFile));
  }
  return StoredMatrix::slid(checkpoint, module, settings.pattern, *columns);
}

Manifest expect_manifest(const JsonView& json) {
  std::optional<Manifest> manifest = parse_manifest(json);
  if (!manifest) json.fail("is not a SlideSparse manifest", "restore the file that the converter wrote");
  return std::move(*manifest);
}

/// Upstream's benchmarks relabel BitNet as a Llama, delete its sub-norms, and then convert it again. The
/// first conversion's report lists those norms. After the second, the model's shape or its source's name is
/// the sign.
bool is_relabelled_bitnet(const Checkpoint& checkpoint, const Contents& contents) {
  if (model_type(checkpoint) != "llama" || contents.matrices.empty()) return false;
  if (contents.report) {
    const auto is_sub_norm = [](const std::string& name) { return contains(name, "_sub_norm."); };
    if (std::ranges::any_of(parse_manifest(*contents.report)->skipped, is_sub_norm)) return true;
  }
  const std::optional<JsonView> quantization = quantization_config(checkpoint, kCompressedTensors);
  const Tensor* scales = contents.matrices.front().stored_scales();
  if (!quantization || scales == nullptr || scales->elements() != 1) return false;
  const JsonView& config = *checkpoint.config();
  if (config.count_or("hidden_size", 0) == 2560 && config.count_or("intermediate_size", 0) == 6912 &&
      config.count_or("num_hidden_layers", 0) == 30) {
    return true;
  }
  return contents.report && quantization->string_or("quantization_status", "") == "frozen" &&
         contains(ascii_lower(contents.report->string_or("input_dir", "")), kBitNet);
}

/// Upstream leaves config.json as it was, so the manifests and the tensors come first.
std::optional<Contents> read_slidesparse(const Checkpoint& checkpoint) {
  const std::optional<JsonView> config = checkpoint.side_json(kConfigFile);
  const std::optional<JsonView> report_json = checkpoint.side_json(kReportFile);
  const std::optional<Manifest> report = report_json ? parse_manifest(*report_json) : std::nullopt;
  if (!config && !report) return std::nullopt;
  // Manifests beside a lone file that they do not list belong to some other file.
  if (report && !fs::is_directory(checkpoint.path()) &&
      std::ranges::count(report->files, checkpoint.path().filename().string()) == 0) {
    return std::nullopt;
  }

  const Manifest manifest = config ? expect_manifest(*config) : *report;
  Contents contents{.description = {.method = std::string(kMethod), .notes = manifest.notes()},
                    .settings = manifest.settings,
                    .report = report ? report_json : std::nullopt};
  if (const auto quantization = quantization_config(checkpoint, kCompressedTensors)) {
    read_declared_inputs(*quantization, contents);
  }

  Settings& settings = contents.settings;
  settings.ternary = report && report->settings.ternary;
  const auto converted = converted_modules(checkpoint, report);
  for (const std::string& module : module_names(checkpoint)) {
    const auto open_matrix = [&] {
      return converted_matrix(checkpoint, settings, module, converted.at(module));
    };
    if (!converted.contains(module)) {
      add_if_scaled(contents, checkpoint, module);
    } else if (const auto matrix = checked(checkpoint, module, open_matrix)) {
      settings.dtype = matrix->dtype();
      settings.compress = matrix->is_compressed();
      contents.converted.insert(module);
      add(contents, matrix, settings.scheme());
    }
  }
  return contents;
}

// Its sources.

Settings dense_settings(bool ternary) {
  return {.pattern = {kZeros}, .ternary = ternary, .skip_slide = true};
}

bool is_left_dense(const JsonView& quantization, const std::string& module) {
  const std::optional<JsonView> names = quantization.find("modules_to_not_convert");
  return names && std::ranges::any_of(names->strings(), [&](const std::string& name) {
           return module.starts_with(name) || module.ends_with(name);
         });
}

std::optional<Contents> read_bitnet(const Checkpoint& checkpoint) {
  const std::optional<JsonView> quantization = quantization_config(checkpoint, kBitNet);
  if (!quantization) return std::nullopt;
  constexpr std::string_view kUseTransformers = "run this model with transformers";
  if (quantization->boolean_or("use_rms_norm", false)) {
    quantization->at("use_rms_norm")
        .fail("puts a norm in each linear, which bitfold lacks", kUseTransformers);
  }
  const bool multiplies = quantization->string_or("linear_class", "bitlinear") == "autobitlinear";
  const bool online = multiplies && quantization->string_or("quantization_mode", "offline") == "online";

  Contents contents{.description = {.method = std::string(kBitNet)}, .settings = dense_settings(true)};
  contents.description.notes = {
      online ? "This is BitNet's training form: float master weights, which run as their ternary rounding."
             : "This is BitNet's packed form: four ternary weights to a byte."};
  for (const Module& module : classify_modules(checkpoint)) {
    if (!is_dense_float(module.weight->dtype) || has_scale(checkpoint, module.name)) {
      const Tensor* bias = checkpoint.find(module.name + ".bias");
      if (multiplies && bias != nullptr) {
        bias->fail("is one that autobitlinear scales, which bitfold does not", kUseTransformers);
      }
      const auto open_matrix = [&] { return StoredMatrix::packed(checkpoint, module.name, !multiplies); };
      add(contents, checked(checkpoint, module.name, open_matrix), "packed ternary");
    } else if (online && module.kind == ModuleKind::Linear && !is_left_dense(*quantization, module.name)) {
      add(contents, StoredMatrix::master(checkpoint, module.name),
          fmt::format("ternary, from {} masters", code_type_name(module.weight->dtype)));
    }
  }
  return contents;
}

std::optional<Contents> read_compressed_tensors(const Checkpoint& checkpoint) {
  const std::optional<JsonView> quantization = quantization_config(checkpoint, kCompressedTensors);
  if (!quantization) return std::nullopt;
  Contents contents{.description = {.method = std::string(kCompressedTensors),
                                    .notes = {"These are dense 8-bit weights, a source for slidesparse."}},
                    .settings = dense_settings(false)};
  read_declared_inputs(*quantization, contents);
  for (const std::string& module : module_names(checkpoint)) add_if_scaled(contents, checkpoint, module);
  if (!contents.matrices.empty()) contents.settings.dtype = contents.matrices.back().dtype();
  return contents;
}

}  // namespace

const StoredMatrix* Contents::find(const std::string& module) const {
  const auto entry = index_by_name.find(module);
  return entry == index_by_name.end() ? nullptr : &matrices[entry->second];
}

std::optional<Contents> read_contents(const Checkpoint& checkpoint) {
  for (const auto read : {read_slidesparse, read_bitnet, read_compressed_tensors}) {
    std::optional<Contents> contents = read(checkpoint);
    if (!contents) continue;
    if (contents->matrices.empty()) {
      throw Error(checkpoint.path().string(),
                  fmt::format("it declares {}, but has no such weights", contents->description.method),
                  "check that the weights, the config and any manifest belong to one model");
    }
    if (is_relabelled_bitnet(checkpoint, *contents)) {
      throw Error(
          checkpoint.path().string(),
          "it is BitNet relabelled as a Llama, which lacks its sub-norms and computes another function",
          "convert the original BitNet model with `bitfold compress`");
    }
    return contents;
  }
  return std::nullopt;
}

}  // namespace bitfold::slidesparse
