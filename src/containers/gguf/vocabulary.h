// A GGUF's tokenizer and its settings for generation, as transformers' files.
#pragma once

#include <array>

#include "base/json/json_view.h"
#include "containers/gguf/metadata.h"

namespace bitfold::gguf {

enum class TokenType : uint8_t { Normal = 1, Unknown, Control, UserDefined, Unused, Byte };

/// `general.sampling.*`, by the names in generation_config.json. The first is an integer.
constexpr std::pair<const char*, const char*> kSamplingKeys[] = {{"top_k", "top_k"},
                                                                 {"top_p", "top_p"},
                                                                 {"min_p", "min_p"},
                                                                 {"temp", "temperature"},
                                                                 {"penalty_repeat", "repetition_penalty"}};

/// llama.cpp ends a text at any of these, so files do not list them.
inline constexpr std::array kEndSpellings = {"<|eot_id|>",    "<|eom_id|>", "<|end_of_text|>", "<|im_end|>",
                                             "<|endoftext|>", "<|end|>",    "<end_of_turn>",   "<EOT>",
                                             "<|return|>",    "<|call|>",   "<turn|>"};

/// `pooling_type`, from 1 on, by sentence-transformers' names.
inline constexpr std::array kPoolings = {"mean", "cls", "lasttoken"};
constexpr std::string_view kPoolingFile = "1_Pooling/config.json";

bool has_vocabulary(const Metadata& metadata);

/// These two are for one that has.
JsonView tokenizer_json(const Metadata& metadata);
JsonView tokenizer_config_json(const Metadata& metadata);

JsonView generation_config_json(const Metadata& metadata);
std::optional<JsonView> pooling_json(const Metadata& metadata);

}  // namespace bitfold::gguf
