// `--rounding gptq`: error feedback onto a format's own grid, so the bytes keep their meaning.
//
// How far a row should be clipped depends on where feedback pushes its weights, which no estimate foresees
// well. So each row is swept once for each of a few ranges, and keeps the one that lost the least.
#pragma once

#include <vector>

#include "base/options.h"
#include "formats/error_feedback.h"

namespace bitfold {

/// Every format that has the option shares it.
OptionSpec rounding_option();
bool wants_gptq(const Options& options);

/// Enough rows to repay a pass over the Hessian's factor, and few enough to stay in the cache.
constexpr size_t kGptqRows = 64;

/// Rounds one column of some rows, with the ranges of one trial. It leaves the errors in `values`.
using TrialRounding = FunctionRef<void(size_t trial, size_t column, std::span<float> values, uint8_t* codes)>;

/// Fills `codes`, and returns the trial that each row kept. It may be called from several threads at once.
std::vector<size_t> round_best_of(size_t trials, const ErrorFeedback& feedback, ConstFloats rows,
                                  TrialRounding round, MatrixView<uint8_t> codes);

}  // namespace bitfold
