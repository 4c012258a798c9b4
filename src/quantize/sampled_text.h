// Calibration text that a model writes for itself.
#pragma once

#include "base/progress.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

std::vector<Window> sample_text(const Weights& weights, size_t tokens, uint64_t seed, Reporter& reporter);

/// Throws what `sample_text` would for a model that cannot write, but reads no weights.
void require_sampling(const Weights& weights);

}  // namespace bitfold
