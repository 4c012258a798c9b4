#include "formats/orbitquant/manifest/manifest.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "bitfold/version.h"
#include "formats/provenance.h"

namespace bitfold::orbitquant {
namespace {

constexpr std::string_view kNewerFix = "compress the dense model again";

bool is_config(const std::optional<JsonView>& json) {
  return json && json->is_object() && json->has("quant_method") &&
         json->at("quant_method").value() == kMethod;
}

size_t width_in(const JsonView& bits) {
  if (!is_width(bits.count())) {
    bits.fail("is not a width that OrbitQuant has", "correct the file, or download it again");
  }
  return bits.count();
}

Manifest parse_yue2_schema(const JsonView& json) {
  if (const JsonView version = json.at("format_version"); version.count() != 1) {
    version.fail("is not 1, the only one that bitfold reads", kNewerFix);
  }
  Manifest manifest{Config(json.at("config"))};
  for (const JsonView& entry : json.at("modules").items()) {
    const bool adaln = entry.count_or("activation_bits", 0) == kUnroundedBits;
    manifest.modules.push_back({.name = entry.at("name").string(),
                                .storage = adaln ? Storage::AdaLn : Storage::Rotated,
                                .bits = adaln ? kAdaLnBits : width_in(entry.at("weight_bits")),
                                .out_features = entry.at("out_features").count(),
                                .in_features = entry.at("in_features").count(),
                                .transposed = entry.boolean_or("transposed", false)});
  }
  return manifest;
}

Config config_of_artifact(const JsonView& json) {
  Json settings;
  const auto take = [&](const char* key) {
    if (json.has(key)) settings[key] = json.at(key).value();
  };
  std::ranges::for_each(kArtifactSettings, take);
  // Later releases add these, and the config refuses them by name.
  std::ranges::for_each(
      std::array{"fused_layout", "rotation_rounds", "activation_quantizer", "target_policy_version"}, take);
  // Protection is not among the settings, but shows in the widths.
  settings["lowbit_boundary_protection"] = json.has("module_bits") ? Json("auto") : Json(0);
  settings["lowbit_interior_protection"] = json.has("module_bits") ? Json("auto") : Json(false);
  return make_config(settings, json.origin());
}

std::map<std::string, JsonView> members_of(const JsonView& json, std::string_view key) {
  if (!json.has(key)) return {};
  const auto members = json.at(key).members();
  return {members.begin(), members.end()};
}

Manifest parse_artifact_schema(const JsonView& json) {
  if (const JsonView name = json.at("artifact_format"); name.string() != kArtifactFormat) {
    name.fail(fmt::format("is {}, and bitfold reads only {}", name.string(), kArtifactFormat), kNewerFix);
  }
  Manifest manifest{config_of_artifact(json)};
  if (!json.has("quantized_modules")) return manifest;  // model_index.json

  const auto widths = members_of(json, "module_bits");
  for (const std::string& name : json.at("quantized_modules").strings()) {
    manifest.modules.push_back(
        {name, Storage::Rotated,
         widths.contains(name) ? width_in(widths.at(name)) : manifest.config.weight_bits});
  }
  for (const std::string& name : json.at("adaln_modules").strings()) {
    manifest.modules.push_back({name, Storage::AdaLn, kAdaLnBits});
  }
  std::ranges::sort(manifest.modules, precedes_in_model, &PackedModule::name);

  measure_modules(manifest.modules, listed_shapes(json), manifest.config, json.origin());
  const auto recorded = members_of(json, "adaln_in_features");
  for (PackedModule& module : manifest.modules) {
    if (recorded.contains(module.name)) module.in_features = recorded.at(module.name).count();
  }
  return manifest;
}

/// How often each size occurs as the width of some matrix.
std::map<size_t, size_t> count_widths(const std::vector<PackedModule>& modules, const Shapes& shapes) {
  std::map<size_t, size_t> counts;
  for (const PackedModule& module : modules) {
    if (module.storage == Storage::Rotated) ++counts[module.in_features];
  }
  for (const auto& [name, shape] : shapes) {
    if (shape.size() != 2 || !name.ends_with(".weight")) continue;
    for (const size_t size : shape) ++counts[size];
  }
  return counts;
}

Json entry_of(const PackedModule& module, const Config& config, const Checkpoint& source) {
  Json entry = {
      {"name", module.name},
      {"in_features", module.in_features},
      {"out_features", module.out_features},
      {"bias", source.find(module.name + ".bias") != nullptr},
      {"weight_parameters", module.in_features * module.out_features},
      {"weight_bits", module.bits},
      {"activation_bits", module.storage == Storage::AdaLn ? kUnroundedBits : config.activation_bits}};
  if (module.transposed) entry["transposed"] = true;
  return entry;
}

}  // namespace

std::optional<Manifest> parse_manifest(const JsonView& json) {
  if (!json.is_object()) return std::nullopt;
  if (is_config(json.find("quantization_config"))) return Manifest{Config(json.at("quantization_config"))};
  std::optional<Manifest> manifest;
  if (is_config(json.find("config"))) {
    manifest = parse_yue2_schema(json);
  } else if (is_config(json)) {
    manifest = json.has("artifact_format") ? parse_artifact_schema(json) : Manifest{Config(json)};
  }
  if (manifest) require_fitting(manifest->modules, manifest->config, json.origin());
  return manifest;
}

Shapes listed_shapes(const JsonView& manifest) {
  Shapes shapes;
  for (const auto& [tensor, sizes] : manifest.at("module_shapes").members()) {
    Shape& shape = shapes[tensor];
    for (const JsonView& size : sizes.items()) shape.push_back(size.count());
  }
  return shapes;
}

void measure_modules(std::vector<PackedModule>& modules, const Shapes& shapes, const Config& config,
                     const std::string& origin) {
  const auto shape_of = [&](const std::string& tensor, size_t rank) {
    const auto found = shapes.find(tensor);
    if (found == shapes.end() || found->second.size() != rank || found->second.front() == 0) {
      throw Error(
          origin,
          fmt::format("tensor {} is missing, or is not a {}", tensor, rank == 1 ? "vector" : "matrix"),
          "download or copy the model again");
    }
    return found->second;
  };
  for (PackedModule& module : modules) {
    const bool adaln = module.storage == Storage::AdaLn;
    const Shape scales = shape_of(module.scales_name(), adaln ? 2 : 1);
    module.out_features = scales.front();
    module.in_features =
        adaln ? scales.back() * config.adaln_group_size
              : shape_of(module.codes_name(), 1).front() * 8 / module.bits / module.out_features;
  }
  // Padding hides an AdaLN module's width. Of those that would pad to the same, take the model's commonest.
  const std::map<size_t, size_t> widths = count_widths(modules, shapes);
  for (PackedModule& module : modules) {
    if (module.storage != Storage::AdaLn || module.in_features < config.adaln_group_size) continue;
    const std::ranges::subrange fitting(widths.upper_bound(module.in_features - config.adaln_group_size),
                                        widths.upper_bound(module.in_features));
    if (!fitting.empty()) {
      module.in_features =
          std::ranges::max_element(fitting, {}, [](const auto& width) { return width.second; })->first;
    }
  }
}

std::vector<Module> unlisted_modules(const Manifest& manifest, const Checkpoint& source) {
  std::set<std::string_view> listed;
  for (const PackedModule& module : manifest.modules) listed.insert(module.name);
  std::vector<Module> modules = classify_modules(source);
  std::erase_if(modules, [&](const Module& module) { return listed.contains(module.name); });
  return modules;
}

void write_manifest(const fs::path& folder, const Manifest& manifest, const Checkpoint& source,
                    double seconds) {
  Json entries = Json::array();
  uint64_t weights = 0;
  for (const PackedModule& module : manifest.modules) {
    entries.push_back(entry_of(module, manifest.config, source));
    weights += module.in_features * module.out_features;
  }
  Json kept = Json::array();
  for (const Module& module : unlisted_modules(manifest, source)) kept.push_back(module.name);
  const Provenance provenance(source);
  Json sources = {{"bitfold", version()}};
  sources[provenance.model_id] = provenance.revision;
  write_json(folder / kManifestFile, {{"format_version", 1},
                                      {"source", sources},
                                      {"config", manifest.config.json.value()},
                                      {"modules", entries},
                                      {"quantized_weight_parameters", weights},
                                      {"quantized_modules", entries.size()},
                                      {"kept_precision", kept},
                                      {"elapsed_seconds", seconds}});
}

}  // namespace bitfold::orbitquant
