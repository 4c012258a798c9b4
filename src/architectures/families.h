// The families that bitfold runs: docs/adding-an-architecture.md.
#pragma once

#include <array>

#include "architectures/model_spec.h"
#include "base/json/json_view.h"

namespace bitfold {

/// `prefix` goes before the name of every tensor but the head's.
using DescribeModel = ModelSpec(const JsonView& config, const std::string& prefix);

DescribeModel describe_llama, describe_mistral, describe_qwen2, describe_qwen3, describe_bitnet,
    describe_gemma3, describe_gpt2;

struct Family {
  std::string_view model_type;
  DescribeModel* describe;
  /// The prefix, in a model that has a head.
  std::string_view prefix = "model.";
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", describe_llama},
    {"mistral", describe_mistral},
    {"qwen2", describe_qwen2},
    {"qwen3", describe_qwen3},
    {"bitnet", describe_bitnet},
    {"gemma3_text", describe_gemma3},
    {"gpt2", describe_gpt2, "transformer."},
});

enum class Naming { Bare, Prefixed };

/// Throws Unsupported, by name, for an architecture or a setting that bitfold does not implement.
ModelSpec describe_config(const JsonView& config, Naming naming);

/// Whether two configs compute the same hidden states from the same weights, however they are spelled.
bool describe_same_model(const JsonView& left, const JsonView& right);

}  // namespace bitfold
