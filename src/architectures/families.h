// The families that bitfold runs: docs/adding-an-architecture.md.
#pragma once

#include <array>

#include "architectures/model_spec.h"
#include "base/json/json_view.h"

namespace bitfold {

/// `prefix` goes before the name of every tensor but the head's.
using DescribeModel = ModelSpec(const JsonView& config, const std::string& prefix);

DescribeModel describe_llama, describe_mistral, describe_ministral3, describe_mixtral, describe_phi3,
    describe_smollm3, describe_qwen2, describe_qwen3, describe_qwen3_moe, describe_qwen3_5,
    describe_qwen3_5_moe, describe_bitnet, describe_gemma3, describe_gemma4, describe_gpt_oss, describe_lfm2,
    describe_gpt2, describe_bert, describe_roberta;

struct Family {
  std::string_view model_type;
  DescribeModel* describe;
  /// The prefix, in a model that has a head.
  std::string_view prefix = "model.";
};

constexpr auto kFamilies = std::to_array<Family>({
    {"llama", describe_llama},
    {"mistral", describe_mistral},
    {"ministral", describe_mistral},
    {"ministral3", describe_ministral3},
    {"mixtral", describe_mixtral},
    {"phi3", describe_phi3},
    {"smollm3", describe_smollm3},
    {"qwen2", describe_qwen2},
    {"qwen3", describe_qwen3},
    {"qwen3_moe", describe_qwen3_moe},
    {"qwen3_5_text", describe_qwen3_5},
    {"qwen3_5_moe_text", describe_qwen3_5_moe},
    {"bitnet", describe_bitnet},
    {"gemma3_text", describe_gemma3},
    {"gemma4_text", describe_gemma4},
    {"gpt_oss", describe_gpt_oss},
    {"lfm2", describe_lfm2},
    {"gpt2", describe_gpt2, "transformer."},
    {"bert", describe_bert, "bert."},
    {"roberta", describe_roberta, "roberta."},
    {"xlm-roberta", describe_roberta, "roberta."},
});

/// A model that sees or hears too. Its `text_config` describes what bitfold runs.
struct MultimodalFamily {
  std::string_view model_type;
  /// Unless that config names another.
  std::string_view text_type;
  bool is_tied_by_default;
};

constexpr auto kMultimodalFamilies = std::to_array<MultimodalFamily>({
    {"qwen3_5", "qwen3_5_text", false},
    {"qwen3_5_moe", "qwen3_5_moe_text", false},
    {"gemma3", "gemma3_text", true},
    {"gemma4", "gemma4_text", true},
    {"mistral3", "mistral", true},
});

/// The config of the model that reads text: `config` itself, unless that is of a multimodal family.
JsonView text_config_of(const JsonView& config);
/// That one's `model_type`.
std::string text_type_of(const JsonView& config);

enum class Naming { Bare, Prefixed };

/// Throws Unsupported, by name, for an architecture or a setting that bitfold does not implement.
ModelSpec describe_config(const JsonView& config, Naming naming);
ModelSpec describe_config(const JsonView& config, const std::string& prefix);

/// Whether two configs compute the same hidden states from the same weights, however they are spelled.
bool describe_same_model(const JsonView& left, const JsonView& right);

}  // namespace bitfold
