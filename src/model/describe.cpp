#include "model/describe.h"

#include <algorithm>

#include <fmt/core.h>

#include "architectures/families.h"
#include "base/strings.h"
#include "base/unsupported.h"
#include "containers/loaded_names.h"

namespace bitfold {
namespace {

size_t count_stored_layers(const Checkpoint& checkpoint, const std::string& stem) {
  size_t count = 0;
  for (const Tensor& tensor : checkpoint.tensors()) {
    if (!tensor.name.starts_with(stem)) continue;
    const auto index = parse_integer(split(std::string_view(tensor.name).substr(stem.size()), '.').front());
    if (index >= 0) count = std::max(count, static_cast<size_t>(*index) + 1);
  }
  return count;
}

/// transformers would drop such a bias, and whoever stored it meant it to be used.
void refuse_unasked_biases(const Checkpoint& checkpoint, const ModelSpec& spec) {
  const auto refuse = [&](const std::string& module) {
    const Tensor* bias = checkpoint.find(module + ".bias");
    // AutoGPTQ gives every module a bias, of zeros where it had none.
    if (bias == nullptr || (!bias->derivation && std::ranges::all_of(bias->bytes(), [](std::byte byte) {
          return byte == std::byte{0};
        })))
      return;
    throw Unsupported(checkpoint.config()->origin(),
                      fmt::format("it gives {0} no bias, but the weights have {0}.bias", module),
                      "set attention_bias or mlp_bias if the architecture has them, or remove the tensor");
  };
  if (spec.is_causal()) refuse(spec.head.module);
  for (const LinearSpec* linear : spec.linears()) {
    if (linear->requires_bias) continue;
    for (const LinearSpec::Part& part : linear->parts) refuse(part.module);
  }
}

bool has_module(const Checkpoint& checkpoint, const std::string& module) {
  return std::ranges::any_of(checkpoint.tensors(), [stem = module + '.'](const Tensor& tensor) {
    return tensor.name.starts_with(stem);
  });
}

/// Under whichever prefix the embedding is stored.
ModelSpec describe_as_stored(const Checkpoint& checkpoint) {
  const JsonView& config = *checkpoint.config();
  ModelSpec bare = describe_config(config, Naming::Bare);
  bare.is_bare = has_module(checkpoint, bare.embedding);
  if (bare.is_bare) return bare;
  for (const std::string prefix : {"model.language_model.", "language_model.model.", "language_model."}) {
    if (has_module(checkpoint, prefix + bare.embedding)) return describe_config(config, prefix);
  }
  return describe_config(config, Naming::Prefixed);
}

/// transformers renames some tensors as it loads them, and a checkpoint may have either name.
void follow_stored_names(const Checkpoint& checkpoint, ModelSpec& spec) {
  spec.edit_norms([&](NormSpec& norm) {
    if (norm.kind != NormKind::Layer || checkpoint.find(norm.module + ".gamma") == nullptr) return;
    norm.weight_suffix = ".gamma";
    norm.bias_suffix = ".beta";
  });
  const auto& mixture = spec.layers.front().back().mixture;
  if (!mixture || has_module(checkpoint, mixture->router.parts.front().module)) return;
  spec.edit_linears([&](LinearSpec& linear) {
    for (LinearSpec::Part& part : linear.parts) part.module = loaded_name(checkpoint, part.module);
  });
}

}  // namespace

ModelSpec describe_model(const Checkpoint& checkpoint) {
  if (!checkpoint.config()) {
    throw Error((checkpoint.folder() / "config.json").string(), "it is missing, and running a model needs it",
                "copy it from the original model");
  }
  ModelSpec spec = describe_as_stored(checkpoint);
  follow_stored_names(checkpoint, spec);
  spec.stored_layers = count_stored_layers(checkpoint, spec.layer_stem);
  refuse_unasked_biases(checkpoint, spec);
  return spec;
}

std::optional<ModelSpec> describe_if_runnable(const Checkpoint& checkpoint) try {
  return describe_model(checkpoint);
} catch (const Error&) {
  return std::nullopt;
}

void warn_of_unused_layers(const ModelSpec& spec, std::string_view model, Reporter& reporter) {
  if (spec.stored_layers <= spec.layers.size()) return;
  reporter.warn(
      fmt::format("{} has weights for {} layers, but its num_hidden_layers is {}; the rest are not run",
                  model, spec.stored_layers, spec.layers.size()));
}

}  // namespace bitfold
