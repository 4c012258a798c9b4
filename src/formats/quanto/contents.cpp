#include "formats/quanto/contents.h"

#include <algorithm>
#include <set>

#include "base/files/model_file.h"
#include "base/json/json.h"
#include "containers/modules.h"
#include "containers/safetensors/safetensors.h"
#include "formats/quanto/layout.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

using Metadata = std::map<std::string, std::string>;

std::set<std::string> quantized_modules(const Checkpoint& checkpoint) {
  std::set<std::string> modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (tensor.name.ends_with(kScalesSuffix)) {
      modules.insert(tensor.name.substr(0, tensor.name.rfind(kScalesSuffix)));
    }
  }
  return modules;
}

/// A map under another name, as in "flux_dev_quantization_map.json", counts if it lists these very modules.
std::optional<JsonView> find_map(const Checkpoint& checkpoint, const std::set<std::string>& modules) {
  for (const char* name : kMapFiles) {
    std::optional<JsonView> json = checkpoint.side_json(name);
    if (json && parse_map(*json)) return json;
  }
  if (modules.empty()) return std::nullopt;
  std::error_code unlistable;
  const std::set<fs::path> files(fs::directory_iterator(checkpoint.folder(), unlistable), {});
  for (const fs::path& file : files) {
    if (!file.string().ends_with("quantization_map.json") && !file.string().ends_with("qmap.json")) continue;
    if (!has_model_file(file)) continue;
    JsonView json = JsonView::read(file);
    std::set<std::string> listed;
    for (const auto& [module, setting] : parse_map(json).value_or(Map{})) {
      if (setting.weights != nullptr) listed.insert(module);
    }
    if (listed == modules) return json;
  }
  return std::nullopt;
}

const QType* infer_weight_type(const Checkpoint& checkpoint, const std::string& module) {
  const Tensor* packed = checkpoint.find(module + kPackedCodesSuffix);
  const Tensor& codes = packed != nullptr ? *packed : checkpoint.at(module + kCodesSuffix);
  const size_t groups = checkpoint.at(module + kScalesSuffix).rows();
  std::vector<const QType*> fitting;
  for (const QType& type : kTypes) {
    const bool fits =
        type.dtype == codes.dtype && (packed == nullptr || codes.rows() == ceil_div(groups, 8 / type.bits));
    if (fits) fitting.push_back(&type);
  }
  // One group lies in the lowest bits, and reads the same at either width.
  if (fitting.empty() || (fitting.size() > 1 && groups > 1)) {
    codes.fail("does not show which type it has", "restore the quantization map that was saved with it");
  }
  return fitting.front();
}

Shape read_shape(const JsonView& json) {
  Shape shape;
  size_t elements = 1;
  for (const JsonView& axis : json.items()) {
    if (__builtin_mul_overflow(elements, shape.emplace_back(axis.count()), &elements)) elements = 0;
  }
  if (shape.size() < 2 || elements == 0) {
    json.fail("is not the shape of a weight", "write it as [outputs, inputs]");
  }
  return shape;
}

/// Releases up to 0.2.2 wrote no map, and kept types and shapes among the metadata.
Contents infer_contents(const Checkpoint& checkpoint, const std::set<std::string>& modules) {
  Metadata metadata;
  for (const fs::path& file : checkpoint.weight_files()) metadata.merge(read_safetensors_metadata(file));
  const std::string origin = checkpoint.path().string();
  Map map;
  std::map<std::string, Shape> shapes;
  bool lacks_activation_type = false;
  for (const std::string& module : modules) {
    const auto recorded = [&](const char* suffix) -> const std::string& { return metadata[module + suffix]; };
    const QType* weights = find_type(recorded(".weight_qtype"));
    const std::string& activations = recorded(".activation_qtype");
    map.push_back(
        {module,
         {weights != nullptr ? weights : infer_weight_type(checkpoint, module), find_type(activations)}});
    if (const std::string& size = recorded(".weight.size"); !size.empty()) {
      shapes[module] = read_shape(JsonView::parse(size, origin));
    }
    const Tensor* input_scale = checkpoint.find(module + kInputScaleSuffix);
    lacks_activation_type |=
        activations.empty() && input_scale != nullptr && input_scale->floats() != std::vector{1.0F};
  }
  std::ranges::sort(map, precedes_in_model, &MapEntry::module);
  return {JsonView::parse(dump_json(map_to_json(map)), origin), shapes, lacks_activation_type};
}

}  // namespace

std::optional<Contents> find_contents(const Checkpoint& checkpoint) {
  const std::set<std::string> modules = quantized_modules(checkpoint);
  // A map beside a lone file of dense weights belongs to some other file.
  if (modules.empty() && !fs::is_directory(checkpoint.path())) return std::nullopt;
  const std::optional<JsonView> map = find_map(checkpoint, modules);
  if (!map && modules.empty()) return std::nullopt;

  Contents contents = map ? Contents{*map} : infer_contents(checkpoint, modules);
  if (const std::optional<JsonView> shapes = checkpoint.side_json(kShapesFile)) {
    for (const auto& [module, shape] : shapes->members()) contents.shapes[module] = read_shape(shape);
  }
  return contents;
}

}  // namespace bitfold::quanto
