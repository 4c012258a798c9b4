#include "containers/loaded_names.h"

#include <algorithm>
#include <array>

#include "base/strings.h"
#include "containers/modules.h"

namespace bitfold {
namespace {

/// `from` and `to` are whole parts of a name, each with a dot on either side. "^" stands before the first.
struct Renaming {
  std::string_view model_types;  ///< with spaces between; empty for all
  std::string_view from;
  std::string_view to;
};

/// Each applies to the result of those before.
constexpr auto kRenamings = std::to_array<Renaming>({
    {"", ".LayerNorm.gamma.", ".LayerNorm.weight."},
    {"", ".LayerNorm.beta.", ".LayerNorm.bias."},
    {"gpt_neox", "^.embed_out.", "^.lm_head."},
    {"mixtral", ".block_sparse_moe.", ".mlp."},
    {"vit deit", ".encoder.layer.", ".layers."},
    {"vit deit", ".attention.query.", ".q_proj."},
    {"vit deit", ".attention.key.", ".k_proj."},
    {"vit deit", ".attention.value.", ".v_proj."},
    {"vit deit", ".attention.output.dense.", ".attention.o_proj."},
    {"vit deit", ".intermediate.dense.", ".mlp.fc1."},
    {"vit deit", ".output.dense.", ".mlp.fc2."},
    {"llava gemma3", "^.language_model.lm_head.", "^.lm_head."},
    {"llava gemma3", "^.language_model.model.", "^.model.language_model."},
    {"llava gemma3", "^.multi_modal_projector.", "^.model.multi_modal_projector."},
    {"llava gemma3", "^.vision_tower.", "^.model.vision_tower."},
    {"llava gemma3", ".vision_tower.vision_model.", ".vision_tower."},
});

bool is_base_prefix(std::string_view part, const std::string& type) {
  return part == "model" || part == "transformer" || part == "roberta" || part == type;
}

}  // namespace

std::string loaded_name(const Checkpoint& checkpoint, std::string name) {
  const std::string type = model_type(checkpoint);
  if (type.empty() || checkpoint.config()->has("auto_map")) return name;  // its own code renames nothing
  name = "^." + name + '.';
  for (const auto& [types, from, to] : kRenamings) {
    const size_t place = name.find(from);
    if (place != name.npos && (types.empty() || std::ranges::count(split(types, ' '), type) > 0)) {
      name.replace(place, from.size(), to);
    }
  }
  return name.substr(2, name.size() - 3);
}

std::vector<std::string> names_in_memory(const Checkpoint& checkpoint, const std::string& module) {
  const std::string type = model_type(checkpoint);
  std::vector<std::string> names;
  const auto add = [&](const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  for (const std::string& name : {module, loaded_name(checkpoint, module)}) {
    add(name);
    const size_t dot = name.find('.');
    if (!type.empty() && dot != name.npos && is_base_prefix(name.substr(0, dot), type))
      add(name.substr(dot + 1));
  }
  return names;
}

}  // namespace bitfold
