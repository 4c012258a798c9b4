#pragma once

#include "bitfold/reporter.h"
#include "formats/credits.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// Runs what was written beside its source, a layer at a time.
Quality score_held_out(const fs::path& output, const Weights& source, std::span<const Window> held_out,
                       Reporter& reporter);

/// Sentences for the summary.
std::vector<std::string> notes_on(const Quality& quality, double bits_per_weight);

}  // namespace bitfold
