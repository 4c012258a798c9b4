#include "formats/orbitquant/manifest/config.h"

#include <algorithm>
#include <bit>
#include <functional>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::orbitquant {
namespace {

/// The values that a setting may take.
struct Domain {
  std::string text;
  std::function<bool(const Json&)> has;
};

Domain one_of(const std::vector<Json>& values) {
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (const Json& value : values) {
    texts.push_back(value.is_string() ? value.get<std::string>() : dump_json(value));
  }
  return {join(texts), [values](const Json& value) { return std::ranges::count(values, value) > 0; }};
}

Domain whole_from(int64_t lowest) {
  constexpr int64_t kHighest = 65536;
  return {fmt::format("a whole number from {} to {}", lowest, kHighest), [lowest](const Json& value) {
            return value.is_number_integer() && value.get<int64_t>() >= lowest &&
                   value.get<int64_t>() <= kHighest;
          }};
}

Domain word_or(const char* word, const Domain& other) {
  return {fmt::format("{} or {}", word, other.text),
          [=](const Json& value) { return value == word || other.has(value); }};
}

bool is_power_of_two(const Json& value) {
  return value.is_number_integer() && value.get<int64_t>() > 0 && std::has_single_bit(value.get<size_t>());
}

bool is_small_number(const Json& value) {
  return value.is_number() && value.get<double>() >= 0 && value.get<double>() <= 1;
}

bool is_patterns(const Json& value) {
  return value.is_array() && std::ranges::all_of(value, &Json::is_string);
}

bool is_dtype_patterns(const Json& value) {
  if (!value.is_object()) return false;
  return std::ranges::all_of(value.get_ref<const Json::object_t&>(), [](const auto& member) {
    return parse_dense_float(member.first) && is_patterns(member.second);
  });
}

struct Setting {
  std::string key;
  Json fallback;
  Domain domain;
  /// Of the setting's option. Empty if it has none.
  std::string value_name{};
  std::string help{};

  std::string option() const {
    std::string name = "--" + key;
    std::ranges::replace(name, '_', '-');
    return name;
  }
};

/// In the order in which upstream writes them.
std::vector<Setting> list_settings() {
  const Domain width = one_of({kWidths.begin(), kWidths.end()});
  const Domain patterns{"a list of patterns", is_patterns};
  const Domain hint{"anything", [](const Json&) { return true; }};
  const auto fixed = [](const char* key, const std::vector<Json>& spellings) {
    return Setting{key, spellings.front(), one_of(spellings)};
  };
  return {
      fixed("quant_method", {"orbitquant"}),
      {"weight_bits", 4, width, "N", "2, 3, 4 (default), 6 or 8"},
      {"activation_bits", 4, width, "N", "2, 3, 4 (default), 6 or 8"},
      fixed("rotation", {"rpbh"}),
      {"rotation_seed",
       0,
       {"a whole number", &Json::is_number_integer},
       "N",
       "Seed of the rotation (default: --seed)"},
      {"block_size", "paper", word_or("paper", {"a power of two", is_power_of_two}), "N",
       "Hadamard block: a power of two, or paper (default: the largest that fits)"},
      fixed("codebook", {"lloyd_max"}),
      {"codebook_version", 2, one_of({1, 2}), "N", "2 (default), or the legacy 1"},
      fixed("codebook_dtype", {"float32", "fp32"}),
      fixed("row_norm_dtype", {"bfloat16", "bf16"}),
      fixed("activation_norm_dtype", {"float32", "fp32"}),
      {"activation_eps",
       1e-10,
       {"a number from 0 to 1", is_small_number},
       "X",
       "Guards division by a length (default 1e-10)"},
      fixed("weight_pack_dtype", {"uint8"}),
      {"target_policy", "auto",
       one_of({"auto", "universal", "generic_dit", "flux", "flux2", "z_image", "wan", "kandinsky6"}), "NAME",
       "auto (default), universal, generic_dit, flux, flux2, z_image, wan or kandinsky6"},
      fixed("adaln_policy", {"int4_rtn"}),
      {"adaln_group_size", 64, whole_from(1), "N", "Weights to a scale in AdaLN modules (default 64)"},
      {"modules_to_convert", Json::array(), patterns, "PATTERN",
       "Compress only these: a substring, or a whole-name glob"},
      {"modules_to_use_adaln", Json::array(), patterns, "PATTERN", "Store these as AdaLN int4"},
      {"modules_to_not_convert", Json::array(), patterns, "PATTERN", "Leave these dense"},
      {"modules_dtype_dict",
       Json::object(),
       {"bfloat16, float16 or float32, each with its substrings", is_dtype_patterns},
       "TYPE=PART",
       "Leave modules whose name has PART dense, as TYPE"},
      fixed("artifact_format_version", {1}),
      fixed("runtime_mode", {"auto_fused", "dequant_bf16", "triton_packed_matmul", "native_packed_matmul",
                             "debug_no_activation_quant"}),
      {"activation_kernel_backend", "auto", hint},
      {"packed_matmul_block_m", 64, hint},
      {"packed_matmul_block_n", 64, hint},
      {"packed_matmul_block_k", 128, hint},
      {"packed_matmul_num_warps", 4, hint},
      {"weight_row_tile_size", 256, hint},
      {"w4a4_int8_weight_cache", false, hint},
      {"lowbit_boundary_protection", "auto", word_or("auto", whole_from(0)), "N",
       "Blocks at each end to store wider, or auto (default: at 2 bits only)"},
      {"lowbit_protected_blocks", 4, whole_from(0), "N", "How many that is for auto (default 4)"},
      {"lowbit_protected_bits", 4, width, "N", "Their width (default 4)"},
      {"lowbit_interior_protection", "auto", one_of({"auto", true, false}), "WHEN",
       "At 2 bits, store all but q and k at 3: true, false or auto (default)"},
  };
}

const std::vector<Setting>& settings() {
  static const std::vector<Setting> all = list_settings();
  return all;
}

Json defaults() {
  Json values;
  for (const Setting& setting : settings()) values[setting.key] = setting.fallback;
  return values;
}

/// Whether a key from beyond the 33 leaves the maths as it is.
bool changes_nothing(const std::string& key, const Json& value) {
  if (key == "rotation_rounds" || key == "target_policy_version") return value == 1;
  if (key == "fused_layout") return value.empty();
  return value.is_null() || key == "_class_name" || key == "_diffusers_version";
}

JsonView checked_and_completed(const JsonView& stored) {
  // What a file from before these two keys meant.
  Json values = defaults();
  values["codebook_version"] = 1;
  values["lowbit_interior_protection"] = false;

  for (const auto& [key, member] : stored.members()) {
    const auto setting = std::ranges::find(settings(), key, &Setting::key);
    const std::string shown = dump_json(member.value(), -1).substr(0, 60);
    if (setting == settings().end()) {
      if (changes_nothing(key, member.value())) continue;
      if (key == "fused_layout") {
        member.fail(
            "is set: its blocks were regrouped for upstream's Triton kernels, which alone can run them",
            "use the checkpoint that it was fused from");
      }
      member.fail(fmt::format("is {}, a setting that bitfold does not implement", shown),
                  "compress the dense model again without it");
    }
    if (member.is_null()) continue;
    // Some writers spell 4 as 4.0.
    const bool is_count = member.value().is_number_float() && !setting->fallback.is_number_float();
    values[key] = is_count ? Json(member.integer()) : member.value();
    if (!setting->domain.has(values[key])) {
      member.fail(fmt::format("is {}, which is not supported", shown),
                  "bitfold takes: " + setting->domain.text);
    }
  }
  return JsonView::parse(dump_json(values), stored.origin());
}

/// The value that the setting's option gives it. A list replaces the one that was there.
Json value_from(const Options& options, const Setting& setting) {
  const std::string name = setting.option();
  const std::string text = *options.text(name);
  if (setting.fallback.is_number_float()) return *options.number(name, 0, 1);
  if (const std::optional<int64_t> number = parse_integer(text); number && setting.fallback.is_primitive()) {
    return *number;
  }
  if (setting.fallback.is_primitive()) {
    return text == "true" || text == "false" ? Json(text == "true") : Json(text);
  }

  Json value = setting.fallback;
  for (std::string_view list : options.list(name)) {
    Json* patterns = &value;
    if (value.is_object()) {
      const size_t equals = list.find('=');
      const std::optional<DType> dtype = parse_dense_float(list.substr(0, equals));
      if (!dtype || equals == list.npos) {
        options.fail(name, "that is not a type and a name", "write it as float32=lm_head");
      }
      patterns = &value[std::string(torch_dtype_name(*dtype))];
      list.remove_prefix(equals + 1);
    }
    for (const std::string_view pattern : split(list, ',')) {
      if (pattern.empty()) options.fail(name, "an empty pattern would match every module", "leave it out");
      patterns->push_back(pattern);
    }
  }
  return value;
}

void apply_preset(const std::string& preset, Json& values) {
  const std::string name = ascii_lower(preset);
  if (!glob_match("w[23468]a[23468]", name)) {
    throw UsageError("--method orbitquant:" + preset, "there is no such preset",
                     "use wXaY, such as w4a8, with widths of 2, 3, 4, 6 or 8 bits");
  }
  values["weight_bits"] = name[1] - '0';
  values["activation_bits"] = name[3] - '0';
}

}  // namespace

bool is_width(size_t bits) { return std::ranges::count(kWidths, bits) > 0; }

Config::Config(const JsonView& stored)
    : json(checked_and_completed(stored)),
      weight_bits(json.at("weight_bits").count()),
      activation_bits(json.at("activation_bits").count()),
      rotation_seed(json.at("rotation_seed").value().get<int64_t>()),
      codebook_version(json.at("codebook_version").count()),
      activation_eps(static_cast<float>(json.at("activation_eps").number())),
      adaln_group_size(json.at("adaln_group_size").count()),
      rounds_activations(json.at("runtime_mode").string() != "debug_no_activation_quant"),
      target_policy(json.at("target_policy").string()),
      modules_to_convert(json.at("modules_to_convert").strings()),
      modules_to_use_adaln(json.at("modules_to_use_adaln").strings()),
      modules_to_not_convert(json.at("modules_to_not_convert").strings()),
      protected_blocks(weight_bits == 2 ? json.at("lowbit_protected_blocks").count() : 0),
      protected_bits(json.at("lowbit_protected_bits").count()) {
  if (const JsonView size = json.at("block_size"); size.is_number()) block_size = size.count();
  if (const JsonView blocks = json.at("lowbit_boundary_protection"); blocks.is_number()) {
    protected_blocks = blocks.count();
  }
  if (const JsonView interior = json.at("lowbit_interior_protection"); interior.is_boolean()) {
    interior_protection = interior.boolean();
  }
  for (const auto& [dtype, parts] : json.at("modules_dtype_dict").members()) {
    modules_dtype_dict.emplace_back(*parse_dense_float(dtype), parts.strings());
  }
}

size_t Config::block_for(size_t width) const {
  return block_size.value_or(size_t{1} << std::countr_zero(width));
}

Config make_config(const Json& settings, const std::string& origin) {
  return Config(JsonView::parse(dump_json(settings), origin));
}

JsonView parse_config_options(const std::string& preset, const Options& options) {
  Json values = Json::object();
  if (!preset.empty()) apply_preset(preset, values);
  for (const Setting& setting : settings()) {
    if (!options.has(setting.option())) continue;
    values[setting.key] = value_from(options, setting);
    if (!setting.domain.has(values[setting.key])) {
      options.fail(setting.option(), "that value is not supported", "use: " + setting.domain.text);
    }
  }
  return JsonView::parse(dump_json(values), "the options");
}

Config config_from(const std::optional<Config>& like, uint64_t seed, const JsonView& chosen) {
  Json values = like ? like->json.value() : defaults();
  if (seed != 0) values["rotation_seed"] = seed;
  values.update(chosen.value());
  return make_config(values, chosen.origin());
}

std::vector<OptionSpec> config_options() {
  std::vector<OptionSpec> options;
  for (const Setting& setting : settings()) {
    if (!setting.help.empty()) {
      options.push_back(
          {setting.option(), setting.value_name, setting.help, setting.fallback.is_structured()});
    }
  }
  return options;
}

}  // namespace bitfold::orbitquant
