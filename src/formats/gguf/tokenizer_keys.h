// A model's tokenizer, chat template and settings for generation as a GGUF's keys. This is the
// reverse of containers/gguf/vocabulary.h.
#pragma once

#include "containers/checkpoint.h"
#include "containers/gguf/metadata.h"

namespace bitfold::gguf {

/// `rows` are the embedding's. Throws Unsupported if llama.cpp would cut text in another way.
void add_tokenizer_keys(const Checkpoint& source, size_t rows, Metadata& metadata,
                        std::vector<std::string>& notes);

}  // namespace bitfold::gguf
