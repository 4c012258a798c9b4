#include "formats/bitnet/bitnet.h"
#include "formats/compressed_tensors/compressed_tensors.h"
#include "formats/config_keys.h"

namespace bitfold::compressed_tensors {
namespace {

enum class DeclaredInputs { PerToken, Unrounded, Static };

constexpr std::string_view kUseDense = "use the dense model that it was made from";

/// Each of these changes what the weights mean, or how they are stored.
void refuse_extensions(const JsonView& quantization) {
  if (const auto transforms = quantization.find("transform_config");
      transforms && !transforms->members().empty()) {
    transforms->fail("rotates weights or activations, which bitfold does not follow", kUseDense);
  }
  const std::optional<JsonView> sparsity = quantization.find("sparsity_config");
  if (sparsity && sparsity->string_or("format", "dense") != "dense") {
    sparsity->at("format").fail("is not dense, the only one that bitfold reads", kUseDense);
  }
}

void require_eight_bit_weights(const JsonView& weights) {
  const std::string strategy = weights.string_or("strategy", "tensor");
  if (weights.count_or("num_bits", 8) != 8 || !weights.boolean_or("symmetric", true) ||
      (strategy != "channel" && strategy != "tensor")) {
    weights.fail("are not symmetric 8-bit weights with a scale for each channel or tensor", kUseDense);
  }
}

DeclaredInputs inputs_of(const JsonView& group) {
  const std::optional<JsonView> inputs = group.find("input_activations");
  if (!inputs) return DeclaredInputs::Unrounded;
  const bool per_token = inputs->count_or("num_bits", 8) == 8 && inputs->boolean_or("dynamic", false) &&
                         inputs->boolean_or("symmetric", true) &&
                         inputs->string_or("strategy", "token") == "token";
  return per_token ? DeclaredInputs::PerToken : DeclaredInputs::Static;
}

bool is_for_embeddings(const JsonView& group) {
  return group.has("targets") && group.at("targets").strings() == std::vector<std::string>{"Embedding"};
}

}  // namespace

void follow_config(const JsonView& quantization, ScaledRowsReader& reader) {
  refuse_extensions(quantization);
  std::optional<DeclaredInputs> inputs;
  for (const auto& [name, group] : quantization.at("config_groups").members()) {
    require_eight_bit_weights(group.at("weights"));
    if (is_for_embeddings(group)) continue;
    if (inputs && inputs != inputs_of(group))
      group.fail("treats activations unlike the other groups", kUseDense);
    inputs = inputs_of(group);
  }
  if (inputs != DeclaredInputs::PerToken) reader.leave_inputs_unrounded();
  if (inputs == DeclaredInputs::Static) {
    reader.add_note(
        "Its activations are not rounded symmetrically token by token, as upstream's runtime needs. bitfold "
        "leaves them in float.");
  }
}

std::unique_ptr<ScaledRowsReader> open(const Checkpoint& checkpoint) {
  const std::optional<JsonView> quantization = find_quantization(checkpoint, kMethod);
  if (!quantization) return nullptr;
  auto reader = std::make_unique<ScaledRowsReader>(checkpoint, Description{std::string(kMethod)});
  reader->add_note("These are dense 8-bit weights, a source for slidesparse.");
  follow_config(*quantization, *reader);
  for (const std::string& module : module_names(checkpoint)) reader->add_if_scaled(module);
  reader->require_modules();
  bitnet::refuse_if_relabelled(checkpoint, *reader);
  return reader;
}

}  // namespace bitfold::compressed_tensors
