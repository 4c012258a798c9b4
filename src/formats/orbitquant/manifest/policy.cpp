#include "formats/orbitquant/manifest/policy.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "base/json/json.h"
#include "base/strings.h"

namespace bitfold::orbitquant {
namespace {

/// A module's name as policies see it: in lower case, and as text or as the parts between its dots.
class Name {
 public:
  explicit Name(std::string_view module) : dotted_('.' + ascii_lower(module) + '.') {}

  /// Each of these takes words that spaces separate.
  bool has_text(std::string_view words) const { return has_any(words, ""); }
  bool has_part(std::string_view words) const { return has_any(words, "."); }

  bool has_number() const { return std::ranges::any_of(split(dotted_, '.'), is_number); }

  static bool is_number(std::string_view part) {
    return !part.empty() && part.find_first_not_of("0123456789") == part.npos;
  }

 private:
  bool has_any(std::string_view words, const std::string& edge) const {
    return std::ranges::any_of(split(words, ' '), [&](std::string_view word) {
      return contains(dotted_, edge + std::string(word) + edge);
    });
  }

  std::string dotted_;
};

constexpr std::string_view kAlwaysDense =
    "embed time_in time_out timestep time_proj vae text_encoder scheduler image_processor safety_checker";
constexpr std::string_view kOutputs =
    "proj_out norm_out final unpatchify lm_head classifier classification_head qa_outputs score pooler "
    "visual_projection text_projection output_projection output_head";
constexpr std::string_view kAnyBlock =
    "transformer_blocks single_transformer_blocks blocks block layers layer h attn attention self_attn "
    "cross_attn ff ffn feed_forward mlp experts expert";
constexpr std::string_view kFluxBlocks = "transformer_blocks single_transformer_blocks";
constexpr std::string_view kAttention = "to_q to_k to_v to_out";
constexpr std::string_view kContextAttention = "add_q_proj add_k_proj add_v_proj to_add_out";
constexpr std::string_view kModulation = "adaln modulation";

/// What a policy makes of a name by itself.
struct Roles {
  bool projection = false;
  bool modulation = false;
};

Roles roles_of(const std::string& policy, const Name& name) {
  const auto within = [&](std::string_view blocks, Roles roles) {
    return name.has_part(blocks) ? roles : Roles{};
  };
  const bool attends = name.has_part(kAttention);
  const bool attends_jointly = attends || name.has_part(kContextAttention);
  const bool modulates = name.has_text(kModulation);

  if (policy == "flux") {
    return within(kFluxBlocks, {attends_jointly || name.has_part("proj_mlp proj_out ff ff_context"),
                                modulates || name.has_text("norm1 .norm.linear")});
  }
  if (policy == "flux2") {
    Roles roles = within(
        kFluxBlocks, {attends_jointly || name.has_part("to_qkv_mlp_proj linear_in linear_out"), modulates});
    roles.modulation |=
        name.has_part("double_stream_modulation_img double_stream_modulation_txt single_stream_modulation");
    return roles;
  }
  if (policy == "z_image") {
    return within("noise_refiner context_refiner layers transformer_blocks",
                  {attends || name.has_part("attention feed_forward w1 w2 w3"), modulates});
  }
  if (policy == "wan") return within("blocks", {attends || name.has_part("attn1 attn2 ffn")});
  if (policy == "kandinsky6") {
    return within("visual_transformer_blocks video_text_transformer_blocks audio_text_transformer_blocks",
                  {true});
  }
  const bool in_block = name.has_part(kAnyBlock);
  if (policy == "generic_dit") return {in_block || name.has_number(), in_block && modulates};
  return {!name.has_text(kOutputs), in_block && modulates};
}

Storage storage_by_policy(const std::string& policy, const Name& name) {
  const Roles roles = roles_of(policy, name);
  if (roles.modulation && (roles.projection || !name.has_text(kOutputs))) return Storage::AdaLn;
  return roles.projection ? Storage::Rotated : Storage::Dense;
}

std::string policy_for_class(const std::string& class_name) {
  const std::string name = ascii_lower(class_name);
  if (name == "kandinsky6transformer3dmodel") return "kandinsky6";
  if (contains(name, "flux2")) return "flux2";
  if (contains(name, "zimage") || contains(name, "z_image")) return "z_image";
  if (contains(name, "wantransformer") || name.starts_with("wan")) return "wan";
  return contains(name, "flux") ? "flux" : "universal";
}

std::string class_name_of(const Checkpoint& checkpoint) {
  const std::optional<JsonView>& model = checkpoint.config();
  if (!model) return "";
  const auto classes = model->has("architectures") ? model->at("architectures").strings() : Patterns{};
  return model->string_or("_class_name", classes.empty() ? "" : classes.front());
}

struct Block {
  std::string_view container;
  int64_t index;
};

bool is_identifier(std::string_view part) {
  const auto is_word = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_'; };
  return !part.empty() && !Name::is_number(part.substr(0, 1)) && std::ranges::all_of(part, is_word);
}

/// The leftmost "container.number." of a name.
std::optional<Block> block_of(std::string_view module) {
  const std::vector<std::string_view> parts = split(module, '.');
  for (size_t i = 0; i + 2 < parts.size(); ++i) {
    if (is_identifier(parts[i]) && Name::is_number(parts[i + 1])) {
      return Block{parts[i], parse_integer(parts[i + 1]).value_or(INT64_MAX)};
    }
  }
  return std::nullopt;
}

bool is_near_an_end(int64_t index, const std::set<int64_t>& indices, size_t protected_blocks) {
  // Three blocks or more always keep an interior.
  const size_t depth =
      indices.size() <= 2 ? protected_blocks : std::min(protected_blocks, (indices.size() - 1) / 2);
  return static_cast<size_t>(std::min(index - *indices.begin(), *indices.rbegin() - index)) < depth;
}

bool is_query_or_key(std::string_view module) {
  return Name(module.substr(module.rfind('.') + 1))
      .has_part("q k q_proj k_proj to_q to_k query key query_proj key_proj add_q_proj add_k_proj");
}

}  // namespace

bool matches(const std::string& pattern, const std::string& module) {
  return pattern.find_first_of("*?[") == pattern.npos ? contains(module, pattern)
                                                      : glob_match(pattern, module);
}

Config with_named_policy(const Config& config, const Checkpoint& checkpoint) {
  if (config.target_policy != "auto") return config;
  Json settings = config.json.value();
  settings["target_policy"] = policy_for_class(class_name_of(checkpoint));
  return make_config(settings, config.json.origin());
}

Verdict judge(const Config& config, const std::string& module) {
  const auto listed_in = [&](const Patterns& patterns) {
    return std::ranges::any_of(patterns,
                               [&](const std::string& pattern) { return matches(pattern, module); });
  };
  for (const auto& [dtype, parts] : config.modules_dtype_dict) {
    if (std::ranges::any_of(parts, [&](const std::string& part) { return contains(module, part); })) {
      return {Storage::Dense, dtype};
    }
  }
  if (listed_in(config.modules_to_not_convert)) return {Storage::Dense};

  const Name name(module);
  if (config.target_policy == "kandinsky6" && name.has_text("time_embeddings modulation")) {
    return {Storage::Dense, DType::F32};
  }
  if (name.has_text(kAlwaysDense)) return {Storage::Dense};
  if (listed_in(config.modules_to_use_adaln)) return {Storage::AdaLn};
  if (config.modules_to_convert.empty()) return {storage_by_policy(config.target_policy, name)};
  return {listed_in(config.modules_to_convert) ? Storage::Rotated : Storage::Dense};
}

std::vector<size_t> protected_widths(const Config& config, const std::vector<std::string>& rotated) {
  std::map<std::string_view, std::set<int64_t>> containers;
  for (const std::string& module : rotated) {
    if (const std::optional<Block> block = block_of(module)) {
      containers[block->container].insert(block->index);
    }
  }
  const bool protects_interior = config.interior_protection.value_or(config.target_policy == "universal");

  std::vector<size_t> widths;
  for (const std::string& module : rotated) {
    const std::optional<Block> block = block_of(module);
    size_t bits = config.weight_bits;
    if (block ? is_near_an_end(block->index, containers[block->container], config.protected_blocks)
              : config.protected_blocks > 0) {
      bits = std::max(bits, config.protected_bits);
    }
    if (bits == 2 && protects_interior && block && !is_query_or_key(module)) bits = 3;
    widths.push_back(bits);
  }
  return widths;
}

}  // namespace bitfold::orbitquant
