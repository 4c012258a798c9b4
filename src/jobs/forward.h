#pragma once

#include <span>

#include "model/decoder.h"

namespace bitfold {

/// A model's outputs are its logits, or the hidden states of a model with no head.
size_t output_width(const Decoder& decoder);

/// Runs a new text, and hands its outputs to `consume` a batch at a time.
void for_each_output(Decoder& decoder, std::span<const Token> tokens,
                     FunctionRef<void(size_t first, ConstFloats outputs)> consume);

/// Writes them as float32 `logits` or `hidden_states`, and returns that tensor's description. The file also
/// holds the `input_ids`.
TensorSpec save_forward(Decoder& decoder, std::span<const Token> tokens, const fs::path& path);
/// Whether the file has just the header that `save_forward` writes.
bool is_saved_forward(const fs::path& path);

}  // namespace bitfold
