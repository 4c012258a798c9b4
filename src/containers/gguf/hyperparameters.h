// A GGUF's architecture and its keys, as the config.json that makes transformers compute what llama.cpp does.
#pragma once

#include "architectures/families.h"
#include "containers/gguf/gguf_file.h"

namespace bitfold::gguf {

class Keys;

/// Adds to a config what an architecture's keys say.
using ReadKeys = void(Keys& keys, Json& config);

ReadKeys read_llama, read_qwen, read_qwen3_moe, read_qwen3_5, read_gemma3, read_gemma4, read_gpt_oss,
    read_phi3, read_smollm3, read_lfm2, read_mistral3, read_gpt2, read_bert;

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  std::string_view class_name;
  ReadKeys* read_keys;
  /// The model types that are written as this.
  std::string_view sources = model_type;
  /// llama.cpp has one for each architecture.
  std::string_view activation = "silu";
  bool interleaves_heads = false;
  /// If not, llama.cpp passes over a sliding window.
  bool has_windows = false;
  std::string_view mlp_norm = "ffn_norm";
  std::string_view final_norm = "output_norm";
  Naming naming = Naming::Prefixed;
  /// Whether llama.cpp itself has it.
  bool is_upstream = true;
};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "llama",
     .model_type = "llama",
     .class_name = "LlamaForCausalLM",
     .read_keys = read_llama,
     .sources = "llama mistral ministral mixtral",
     .interleaves_heads = true},
    {.name = "mistral3",
     .model_type = "ministral3",
     .class_name = "Ministral3ForCausalLM",
     .read_keys = read_mistral3,
     .interleaves_heads = true},
    {.name = "smollm3",
     .model_type = "smollm3",
     .class_name = "SmolLM3ForCausalLM",
     .read_keys = read_smollm3,
     .interleaves_heads = true},
    {"phi3", "phi3", "Phi3ForCausalLM", read_phi3},
    {"qwen2", "qwen2", "Qwen2ForCausalLM", read_qwen},
    {"qwen3", "qwen3", "Qwen3ForCausalLM", read_qwen},
    {"qwen3moe", "qwen3_moe", "Qwen3MoeForCausalLM", read_qwen3_moe},
    {.name = "qwen35",
     .model_type = "qwen3_5_text",
     .class_name = "Qwen3_5ForCausalLM",
     .read_keys = read_qwen3_5,
     .mlp_norm = "post_attention_norm"},
    {.name = "qwen35moe",
     .model_type = "qwen3_5_moe_text",
     .class_name = "Qwen3_5MoeForCausalLM",
     .read_keys = read_qwen3_5,
     .mlp_norm = "post_attention_norm"},
    {"bitnet", "bitnet", "BitNetForCausalLM", read_qwen},
    // bitnet.cpp's name for the models with squared ReLU, which llama.cpp would run with SiLU.
    {.name = "bitnet-b1.58",
     .model_type = "bitnet",
     .class_name = "BitNetForCausalLM",
     .read_keys = read_qwen,
     .activation = "relu2",
     .is_upstream = false},
    {.name = "gemma3",
     .model_type = "gemma3_text",
     .class_name = "Gemma3ForCausalLM",
     .read_keys = read_gemma3,
     .activation = "gelu_pytorch_tanh",
     .has_windows = true},
    {.name = "gemma4",
     .model_type = "gemma4_text",
     .class_name = "Gemma4ForCausalLM",
     .read_keys = read_gemma4,
     .activation = "gelu_pytorch_tanh",
     .has_windows = true},
    {.name = "gpt-oss",
     .model_type = "gpt_oss",
     .class_name = "GptOssForCausalLM",
     .read_keys = read_gpt_oss,
     .has_windows = true,
     .mlp_norm = "post_attention_norm"},
    {.name = "lfm2",
     .model_type = "lfm2",
     .class_name = "Lfm2ForCausalLM",
     .read_keys = read_lfm2,
     .final_norm = "token_embd_norm"},
    {.name = "gpt2",
     .model_type = "gpt2",
     .class_name = "GPT2LMHeadModel",
     .read_keys = read_gpt2,
     .activation = "gelu_new",
     .naming = Naming::Bare},
    {.name = "bert",
     .model_type = "bert",
     .class_name = "BertModel",
     .read_keys = read_bert,
     .sources = "bert roberta xlm-roberta",
     .activation = "gelu",
     .naming = Naming::Bare},
});

/// Tensors with a divisor for each of RoPE's frequencies: for any text, or for a short and for a long one.
constexpr const char* kRopeFactors = "rope_freqs.weight";
constexpr const char* kShortFactors = "rope_factors_short.weight";
constexpr const char* kLongFactors = "rope_factors_long.weight";
using RopeFactors = std::map<std::string, std::vector<float>>;
/// As one of those, it stops a pair from turning.
constexpr float kStillPair = 1e30F;

/// Throws Unsupported for any other.
const Architecture& architecture_of(const Metadata& metadata);

/// Some settings show only in which tensors there are. Throws Unsupported for a key that it does not follow.
JsonView config_of(const Metadata& metadata, std::span<const TensorInfo> tensors,
                   const RopeFactors& rope_factors);

}  // namespace bitfold::gguf
