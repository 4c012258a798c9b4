#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "containers/loaded_names.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"

namespace bitfold::compressed_tensors {
namespace {

Json config_group(const std::vector<std::string>& targets, const Scheme& scheme) {
  const auto arguments = [&](const char* strategy, bool dynamic) {
    return Json{{"num_bits", scheme.bits},
                {"type", is_float8(scheme.dtype) ? "float" : "int"},
                {"symmetric", true},
                {"dynamic", dynamic},
                {"strategy", strategy}};
  };
  Json group = {{"targets", targets},
                {"weights", arguments(scheme.group_columns > 0 ? "group"
                                      : scheme.one_scale       ? "tensor"
                                                               : "channel",
                                      false)}};
  if (scheme.group_columns > 0) group["weights"]["group_size"] = scheme.group_columns;
  if (!scheme.is_packed) group["input_activations"] = arguments("token", true);
  return group;
}

Json config_of(const Scheme& scheme, const std::vector<std::string>& ignored) {
  return {{"quant_method", kMethod},
          {"format", scheme.is_packed          ? "pack-quantized"
                     : is_float8(scheme.dtype) ? "float-quantized"
                                               : "int-quantized"},
          {"quantization_status", "compressed"},
          {"ignore", ignored},
          {"config_groups", {{"group_0", config_group({"Linear"}, scheme)}}}};
}

/// A loader expects codes for every other Linear of the class that loads the model.
std::vector<std::string> dense_linears(const Checkpoint& source, const std::set<std::string>& converted) {
  const std::vector<Module> modules = classify_modules(source);
  std::vector<std::string> names;
  for (const Module& module : modules) {
    const bool is_linear = module.kind == ModuleKind::Linear || module.kind == ModuleKind::Head;
    if (is_linear && !converted.contains(module.name) && is_dense_float(module.weight->dtype)) {
      std::ranges::copy(names_in_memory(source, module.name), std::back_inserter(names));
    }
  }
  // That class may tie a head to a base model.
  if (std::ranges::count(modules, ModuleKind::Head, &Module::kind) == 0) names.emplace_back("lm_head");
  return names;
}

}  // namespace

JsonView manifest_of(const Scheme& scheme, const std::string& origin) {
  return JsonView::parse(config_of(scheme, {}).dump(), origin);
}

void write_config(const fs::path& folder, const Checkpoint& source, const Schemes& schemes) {
  const Scheme& scheme = schemes.begin()->first;
  std::set<std::string> converted;
  Json groups = Json::object();
  for (const auto& [each, modules] : schemes) {
    converted.insert(modules.begin(), modules.end());
    std::vector<std::string> targets;
    for (const std::string& module : modules)
      std::ranges::copy(names_in_memory(source, module), std::back_inserter(targets));
    const std::string name = fmt::format("group_{}", groups.size());
    groups[name] = config_group(targets, each);
  }
  Json own = config_of(scheme, dense_linears(source, converted));
  if (schemes.size() > 1) own["config_groups"] = groups;
  // transformers 5 drops experts that have no codes, ignored or not, unless their group is of floats.
  if (has_fused_experts(source) && std::ranges::none_of(converted, names_expert) &&
      !is_float8(scheme.dtype)) {
    own["config_groups"]["group_1"] = config_group({R"(re:.*\.experts\.\d+\..*)"},
                                                   {.dtype = DType::F8_E4M3, .one_scale = scheme.one_scale});
  }
  const std::optional<JsonView> inherited = find_quantization(source, kMethod);
  edit_config(folder, [&](Json& config) {
    erase_quantization(config);
    if (!is_scaled(scheme.dtype)) return;
    // transformers looks under this key alone, and would take "frozen" codes for weights.
    Json& quantization = config["quantization_config"] = inherited ? inherited->value() : own;
    if (quantization.value("quantization_status", Json()) == "frozen")
      quantization["quantization_status"] = "compressed";
  });
}

void require_storable(const Checkpoint& source, const Module& module) {
  if (module.kind != ModuleKind::Linear && module.kind != ModuleKind::Head) {
    module.weight->fail(
        fmt::format("is of kind {}, and this method stores only linear modules", kind_name(module.kind)),
        "leave it out of --include");
  }
  if (names_router(module.name) && has_fused_experts(source)) {
    module.weight->fail("is a mixture's router, which loaders read only as floats",
                        "leave it out of --include");
  }
}

void require_experts_alike(const Checkpoint& source, const std::set<std::string>& converted) {
  if (!has_fused_experts(source)) return;
  std::map<std::string, bool> converted_by_layer;
  for (const Module& module : classify_modules(source)) {
    if (!names_expert(module.name)) continue;
    const bool is_converted = converted.contains(module.name);
    const std::string layer = module.name.substr(0, module.name.find(".experts."));
    if (converted_by_layer.emplace(layer, is_converted).first->second != is_converted) {
      module.weight->fail("would be stored unlike the other experts of " + layer,
                          "convert all of a layer's experts, or none");
    }
  }
}

}  // namespace bitfold::compressed_tensors
