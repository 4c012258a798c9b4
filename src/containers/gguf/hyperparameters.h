// A GGUF's architecture and its keys, as the config.json that makes transformers compute what llama.cpp does.
#pragma once

#include "architectures/families.h"
#include "containers/gguf/gguf_file.h"

namespace bitfold::gguf {

struct Architecture {
  std::string_view name;
  std::string_view model_type;
  std::string_view class_name;
  /// The model types that are written as this.
  std::string_view sources = model_type;
  /// llama.cpp has one for each architecture.
  std::string_view activation = "silu";
  bool interleaves_heads = false;
  Naming naming = Naming::Prefixed;
  /// Whether llama.cpp itself has it.
  bool is_upstream = true;
};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {.name = "llama",
     .model_type = "llama",
     .class_name = "LlamaForCausalLM",
     .sources = "llama mistral",
     .interleaves_heads = true},
    {"qwen2", "qwen2", "Qwen2ForCausalLM"},
    {"qwen3", "qwen3", "Qwen3ForCausalLM"},
    {"bitnet", "bitnet", "BitNetForCausalLM"},
    // bitnet.cpp's name for the models with squared ReLU, which llama.cpp would run with SiLU.
    {.name = "bitnet-b1.58",
     .model_type = "bitnet",
     .class_name = "BitNetForCausalLM",
     .activation = "relu2",
     .is_upstream = false},
    {.name = "gemma3",
     .model_type = "gemma3_text",
     .class_name = "Gemma3ForCausalLM",
     .activation = "gelu_pytorch_tanh"},
    {.name = "gpt2",
     .model_type = "gpt2",
     .class_name = "GPT2LMHeadModel",
     .activation = "gelu_new",
     .naming = Naming::Bare},
});

/// A divisor for each of RoPE's frequencies.
constexpr const char* kRopeFactors = "rope_freqs.weight";

/// Throws Unsupported for any other.
const Architecture& architecture_of(const Metadata& metadata);

/// Some settings show only in which tensors there are. Throws Unsupported for a key that it does not follow.
JsonView config_of(const Metadata& metadata, std::span<const TensorInfo> tensors,
                   std::span<const float> rope_factors);

}  // namespace bitfold::gguf
