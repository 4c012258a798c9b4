// A packed tensor's length gives only the product of a module's inputs and its bits. A manifest settles the
// two. Without one, a known architecture gives the inputs, and failing that the config's rules give the bits.
#include "formats/orbitquant/inventory.h"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold::orbitquant {
namespace {

constexpr std::string_view kMismatchFix =
    "check that the weights, the config and the manifest belong to one model";

/// With names and kinds of storage only.
std::vector<PackedModule> find_packed(const Checkpoint& checkpoint) {
  std::vector<PackedModule> modules;
  for (const Tensor& tensor : checkpoint.tensors()) {
    for (const Storage storage : {Storage::Rotated, Storage::AdaLn}) {
      const std::string_view suffix = codes_suffix(storage);
      if (tensor.name.ends_with(suffix)) {
        modules.push_back({tensor.name.substr(0, tensor.name.size() - suffix.size()), storage});
      }
    }
  }
  std::ranges::sort(modules, precedes_in_model, &PackedModule::name);
  return modules;
}

/// For the decoders in which a projection's name says what feeds it.
std::optional<size_t> inputs_by_architecture(const Checkpoint& checkpoint, std::string_view module) {
  constexpr std::array kDecoders = {"llama", "mistral", "qwen2", "qwen3", "bitnet"};
  const std::optional<JsonView>& model = checkpoint.config();
  if (!model || std::ranges::count(kDecoders, model->string_or("model_type", "")) == 0) return std::nullopt;
  const size_t hidden = model->count_or("hidden_size", 0);
  const size_t queries = model->count_or("num_attention_heads", 0) * model->count_or("head_dim", 0);
  size_t inputs = 0;
  for (const char* name : {".q_proj", ".k_proj", ".v_proj", ".gate_proj", ".up_proj"}) {
    if (module.ends_with(name)) inputs = hidden;
  }
  if (module.ends_with(".o_proj")) {
    inputs = queries > 0 || model->string_or("model_type", "") == "qwen3" ? queries : hidden;
  }
  if (module.ends_with(".down_proj")) inputs = model->count_or("intermediate_size", 0);
  return inputs > 0 ? std::optional(inputs) : std::nullopt;
}

/// A module that has lost its indices would otherwise pass for a dense one that has lost its weight.
void require_indices(const Checkpoint& checkpoint) {
  const std::string_view suffix = scales_suffix(Storage::Rotated);
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with(suffix)) continue;
    const PackedModule module{tensor.name.substr(0, tensor.name.size() - suffix.size())};
    checkpoint.check(module.name, [&] { checkpoint.at(module.codes_name()); });
  }
}

bool is_measurable(const PackedModule& module, const Checkpoint& checkpoint, const Config& config) {
  return checkpoint.check(module.name, [&] {
    Shapes shapes;
    for (const std::string& name : {module.codes_name(), module.scales_name()}) {
      shapes[name] = checkpoint.at(name).shape;
    }
    std::vector<PackedModule> alone = {module};
    measure_modules(alone, shapes, config, checkpoint.path().string());
  });
}

void infer_features(std::vector<PackedModule>& modules, const Checkpoint& checkpoint, const Config& config) {
  require_indices(checkpoint);
  assign_widths(modules, config);
  std::erase_if(modules,
                [&](const PackedModule& module) { return !is_measurable(module, checkpoint, config); });
  Shapes shapes;
  for (const Tensor& tensor : checkpoint.tensors()) shapes[tensor.name] = tensor.shape;
  measure_modules(modules, shapes, config, checkpoint.path().string());
  for (PackedModule& module : modules) {
    module.in_features = inputs_by_architecture(checkpoint, module.name).value_or(module.in_features);
  }
  require_fitting(modules, config, checkpoint.path().string());
}

void require_same_modules(const std::vector<PackedModule>& listed, const std::vector<PackedModule>& packed,
                          const Checkpoint& checkpoint) {
  std::set<std::string> names;
  for (const PackedModule& module : listed) {
    if (!names.insert(module.codes_name()).second) {
      checkpoint.at(module.codes_name()).fail("is in the manifest twice", kMismatchFix);
    }
  }
  for (const PackedModule& module : packed) {
    if (names.contains(module.codes_name())) continue;
    checkpoint.check(module.name, [&] {
      checkpoint.at(module.codes_name()).fail("is not in the manifest", kMismatchFix);
    });
  }
}

/// Where two files describe the same bytes, believing the wrong one would decode them to noise.
void require_agreement(const Config& config, const Config& other) {
  const std::array<std::pair<const char*, bool>, 4> settings = {
      {{"rotation_seed", config.rotation_seed == other.rotation_seed},
       {"block_size", config.block_size == other.block_size},
       {"codebook_version", config.codebook_version == other.codebook_version},
       {"adaln_group_size", config.adaln_group_size == other.adaln_group_size}}};
  for (const auto& [key, agree] : settings) {
    if (!agree) config.json.at(key).fail("differs from the one in " + other.json.origin(), kMismatchFix);
  }
}

/// The length of the stream has the last word on a rotated module's bits. Upstream's loader is not so
/// lenient, so nor is `verify`.
void check_codes(PackedModule& module, const Checkpoint& checkpoint, const Config& config) {
  const Tensor& codes = checkpoint.at(module.codes_name()).expect_dtype(DType::U8);
  if (module.storage == Storage::Rotated && codes.shape != module.codes(config).shape &&
      !checkpoint.is_being_verified()) {
    PackedModule trial = module;
    for (const size_t bits : kWidths) {
      trial.bits = bits;
      if (codes.shape == trial.codes(config).shape) module.bits = bits;
    }
  }
  codes.expect_shape(module.codes(config).shape);
}

void check_against_tensors(PackedModule& module, const Checkpoint& checkpoint, const Config& config) {
  checkpoint.check([&] { check_codes(module, checkpoint, config); });
  checkpoint.check([&] {
    checkpoint.at(module.scales_name()).expect_dense_float().expect_shape(module.scales(config).shape);
  });
  if (const Tensor* dense = checkpoint.find(module.name + ".weight");
      dense != nullptr && dense->elements() > 0) {
    dense->fail("is there beside its packed form", kMismatchFix);
  }
  module.transposed |= names_conv1d(checkpoint, module.name);
}

/// In the order in which upstream's loaders would believe them.
std::vector<Manifest> read_descriptions(const Checkpoint& checkpoint) {
  std::vector<Manifest> found;
  for (const std::optional<JsonView>& json :
       {checkpoint.config(), checkpoint.side_json(kConfigFile), checkpoint.side_json(kManifestFile)}) {
    if (std::optional<Manifest> manifest = json ? parse_manifest(*json) : std::nullopt) {
      found.push_back(std::move(*manifest));
    }
  }
  return found;
}

}  // namespace

std::optional<Manifest> take_inventory(const Checkpoint& checkpoint) {
  const std::vector<PackedModule> packed = find_packed(checkpoint);
  // A manifest beside a lone file of dense weights belongs to some other file.
  if (packed.empty() && !fs::is_directory(checkpoint.path())) return std::nullopt;
  const std::vector<Manifest> descriptions = read_descriptions(checkpoint);
  if (descriptions.empty()) {
    if (std::ranges::count(packed, Storage::Rotated, &PackedModule::storage) == 0) return std::nullopt;
    throw Error(checkpoint.path().string(),
                "it has OrbitQuant's tensors, but not the settings that decode them",
                fmt::format("put the config.json or the {} that was saved with it beside it", kManifestFile));
  }

  Manifest inventory{with_named_policy(descriptions.front().config, checkpoint), descriptions.back().modules};
  for (const Manifest& other : descriptions) {
    checkpoint.check([&] { require_agreement(inventory.config, other.config); });
  }
  if (packed.empty()) {
    throw Error(inventory.config.json.origin(),
                "it describes OrbitQuant, but none of the weights beside it is packed", kMismatchFix);
  }
  if (inventory.modules.empty()) {
    infer_features(inventory.modules = packed, checkpoint, inventory.config);
  } else {
    require_same_modules(inventory.modules, packed, checkpoint);
  }
  for (PackedModule& module : std::exchange(inventory.modules, {})) {
    if (checkpoint.check(module.name, [&] { check_against_tensors(module, checkpoint, inventory.config); })) {
      inventory.modules.push_back(std::move(module));
    }
  }
  return inventory;
}

}  // namespace bitfold::orbitquant
