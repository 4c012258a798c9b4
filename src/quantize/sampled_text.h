#pragma once

#include "base/communicator.h"
#include "base/progress.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// Has a model with a head write `tokens` tokens, at temperature 1.
std::vector<Window> sample_text(const Weights& weights, size_t tokens, uint64_t seed, Reporter& reporter,
                                Communicator& ranks = Communicator::alone());

/// How each of those windows starts. They are empty if the model has no tokenizer.
std::vector<Window> openings_of(const Checkpoint& model, size_t tokens);

}  // namespace bitfold
