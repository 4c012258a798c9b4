#include "formats/quanto/map.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"

namespace bitfold::quanto {
namespace {

constexpr const char* kNone = "none";
constexpr const char* kFloat8Alias = "qfloat8";

std::string name_of(const QType* type) { return type == nullptr ? kNone : std::string(type->name); }

const QType* read_type(const JsonView& entry, std::string_view key, const std::vector<std::string>& names) {
  const std::string name = entry.string_or(key, kNone);
  if (name != kNone && std::ranges::count(names, name) == 0) {
    entry.at(key).fail(fmt::format("is {}, which is not supported", name), "use one of: " + join(names));
  }
  return find_type(name);
}

}  // namespace

const QType* find_type(std::string_view name) {
  const auto* found = std::ranges::find(kTypes, name == kFloat8Alias ? "qfloat8_e4m3fn" : name, &QType::name);
  return found == kTypes.end() ? nullptr : found;
}

std::vector<std::string> weight_type_names() {
  std::vector<std::string> names(kTypes.size() + 1, kFloat8Alias);
  std::ranges::transform(kTypes, names.begin(), &QType::name);
  return names;
}

std::vector<std::string> activation_type_names() {
  std::vector<std::string> names = weight_type_names();
  std::erase_if(names, [](const std::string& name) { return find_type(name)->is_affine(); });
  names.insert(names.begin(), kNone);
  return names;
}

std::string Setting::scheme() const {
  return name_of(weights) + (activations == nullptr ? "" : ", activations " + name_of(activations));
}

std::optional<Map> parse_map(const JsonView& json) {
  if (!json.is_object()) return std::nullopt;
  const auto members = json.members();
  const auto has_schema = [](const auto& member) {
    const JsonView& entry = member.second;
    return entry.is_object() && entry.has("weights") && entry.at("weights").is_string();
  };
  if (members.empty() || !std::ranges::all_of(members, has_schema)) return std::nullopt;

  const std::vector<std::string> weights = weight_type_names();
  const std::vector<std::string> activations = activation_type_names();
  Map map;
  map.reserve(members.size());
  for (const auto& [module, entry] : members) {
    map.push_back(
        {module, {read_type(entry, "weights", weights), read_type(entry, "activations", activations)}});
  }
  return map;
}

Json map_to_json(const Map& map) {
  Json json = Json::object();
  for (const auto& [module, setting] : map) {
    append_member(json, module,
                  {{"weights", name_of(setting.weights)}, {"activations", name_of(setting.activations)}});
  }
  return json;
}

}  // namespace bitfold::quanto
