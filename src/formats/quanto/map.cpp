#include "formats/quanto/map.h"

#include <fmt/core.h>

#include "base/json.h"
#include "bitfold/error.h"

namespace bitfold::quanto {

std::optional<std::vector<MapEntry>> parse_map(const JsonView& json) {
  if (!json.is_object()) return std::nullopt;
  std::vector<MapEntry> entries;
  for (const auto& [module, entry] : json.members()) {
    if (!entry.is_object() || !entry.has("weights") || !entry.at("weights").is_string()) return std::nullopt;
    entries.push_back({module, entry.at("weights").string(), entry.string_or("activations", "none")});
  }
  if (entries.empty()) return std::nullopt;
  return entries;
}

void require_supported(const std::vector<MapEntry>& entries, const std::string& origin) {
  for (const MapEntry& entry : entries) {
    if (entry.is_supported()) continue;
    throw Error(origin, fmt::format("module {} is {}, which is not supported", entry.module, entry.scheme()),
                "use qint8 weights with no activation quantization");
  }
}

Json map_to_json(const std::vector<MapEntry>& entries) {
  Json map = Json::object();
  for (const MapEntry& entry : entries) {
    map[entry.module] = {{"weights", entry.weights}, {"activations", entry.activations}};
  }
  return map;
}

Shape scale_shape(const Shape& weight_shape) {
  if (weight_shape.front() == 1) return {};
  Shape shape(weight_shape.size(), 1);
  shape.front() = weight_shape.front();
  return shape;
}

}  // namespace bitfold::quanto
