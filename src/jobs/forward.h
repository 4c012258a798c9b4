#pragma once

#include <span>

#include "model/decoder.h"

namespace bitfold {

/// Writes float32 `logits` [tokens, vocabulary], or `hidden_states` for a model with no head, and returns
/// that tensor's description. The file also holds the `input_ids`.
TensorSpec save_forward(Decoder& decoder, std::span<const Token> tokens, const fs::path& path);

}  // namespace bitfold
