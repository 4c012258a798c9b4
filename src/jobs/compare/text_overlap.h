#pragma once

#include <span>

#include "jobs/corpus/corpus.h"

namespace bitfold {

/// Whether most of some window of `calibration` stands in `scored`, or most of `scored` in `calibration`.
/// Less than that is what unrelated texts share: a licence's heading, or a system prompt. Every window
/// starts with `prefix` tokens of no text.
bool repeats_scored_text(std::span<const Window> calibration, std::span<const Window> scored, size_t prefix);

}  // namespace bitfold
