#include "formats/quanto/reader.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/json/json.h"
#include "bitfold/error.h"
#include "containers/modules.h"
#include "formats/quanto/quanto.h"
#include "formats/quanto/shapes.h"

namespace bitfold::quanto {
namespace {

bool has_weights(const MapEntry& entry) { return entry.setting.weights != nullptr; }

/// With no modules yet.
Description start_description(const Map& map) {
  Description description{.method = format().info().name};
  if (const size_t norms = map.size() - std::ranges::count_if(map, has_weights); norms > 0) {
    description.notes.push_back(fmt::format(
        "{} modules in the map, such as LayerNorms, keep dense weights and round only activations.", norms));
  }
  return description;
}

}  // namespace

QuantoReader::QuantoReader(const Checkpoint& checkpoint, Contents contents)
    : checkpoint_(checkpoint), contents_(std::move(contents)) {
  const Map map = *parse_map(contents_.map);
  description_ = start_description(map);
  size_t unfrozen = 0;
  size_t shapeless = 0;
  std::vector<TensorSpec> spare_scales;
  for (const MapEntry& entry : map) {
    if (!has_weights(entry) || checkpoint.find(entry.module + ".weight") != nullptr) {
      unfrozen += has_weights(entry) ? 1 : 0;
      std::ranges::copy(activation_tensors(checkpoint, entry.module), std::back_inserter(spare_scales));
      continue;
    }
    const auto open = [&] { modules_.try_emplace(entry.module, checkpoint, entry, contents_); };
    if (!checkpoint.check(entry.module, open)) continue;
    const StoredModule& module = modules_.at(entry.module);
    description_.modules.push_back(module.describe());
    shapeless += module.knows_shape() ? 0 : 1;
  }
  // The scales of dense modules are the format's too: they count as overhead, and an export drops them.
  if (!description_.modules.empty()) {
    std::ranges::copy(spare_scales, std::back_inserter(description_.modules.back().tensors));
  }

  std::vector<std::string>& notes = description_.notes;
  if (unfrozen > 0) {
    notes.push_back(
        fmt::format("{} modules in the map were saved before freeze(), and run as dense.", unfrozen));
  }
  if (shapeless > 0) {
    notes.push_back(fmt::format(
        "{} modules do not record their shape, and are shown with a row for each group. An export needs {}.",
        shapeless, kShapesFile));
  }
  if (contents_.lacks_activation_type) {
    notes.emplace_back("Activations were quantized, but only the missing map says to which type.");
  }
}

/// With an entry for each dense module too, which tells a model whose last layers were excluded from a
/// shorter one.
JsonView QuantoReader::manifest() const {
  Map map = *parse_map(contents_.map);
  std::set<std::string> listed;
  for (const MapEntry& entry : map) listed.insert(entry.module);
  for (const Module& module : classify_modules(checkpoint_)) {
    if (!listed.contains(module.name)) map.push_back({module.name});
  }
  return JsonView::parse(dump_json(map_to_json(map)), contents_.map.origin());
}

double QuantoReader::largest_relative_error(const CompressedModule& module) const {
  const size_t bits = modules_.at(module.name).layout().type.bits;
  return bits == 8 ? 0.3 : bits == 4 ? 0.7 : Reader::largest_relative_error(module);
}

CodedMatrix QuantoReader::matrix(const CompressedModule& module, ThreadPool& /*pool*/) const {
  const StoredModule& stored = modules_.at(module.name);
  if (!checkpoint_.is_being_verified()) stored.require_shape();  // an unrecorded shape is no damage
  return stored.matrix();
}

void QuantoReader::add_rounding(const CompressedModule& module, std::optional<size_t> /*bits*/,
                                CodedMatrix& matrix) const {
  if (contents_.lacks_activation_type) {
    throw Error(checkpoint_.path().string(),
                "its activations are quantized, and the map that gives their type is missing",
                fmt::format("restore {}, or run a `bitfold export`", kMapFiles[1]));
  }
  modules_.at(module.name).add_rounding(matrix);
}

Description describe_map(const Map& map) {
  Description description = start_description(map);
  description.notes.emplace_back("A quanto map holds no shapes, so the sizes are unknown.");
  for (const MapEntry& entry : map) {
    if (has_weights(entry)) {
      description.modules.push_back({.name = entry.module, .scheme = entry.setting.scheme()});
    }
  }
  return description;
}

}  // namespace bitfold::quanto
