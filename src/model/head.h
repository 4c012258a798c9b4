#pragma once

#include "model/embedding.h"

namespace bitfold {

bool has_head(const ModelSpec& spec, const Weights& weights);

/// From final hidden states to logits, for a model that `has_head`.
LinearPtr load_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding);

/// As `HeadSpec::cap`. `load_head` has it built in.
void cap_logits(float cap, Floats logits, Runtime& runtime);

/// The head's weight, if that is dense and used as it is. Only such a head is worth screening: a compressed
/// one is read whole.
std::optional<Tensor> dense_head(const ModelSpec& spec, const Weights& weights, const Embedding& embedding);

}  // namespace bitfold
