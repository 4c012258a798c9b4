#pragma once

#include <set>
#include <span>
#include <string>

#include "base/progress.h"
#include "model/weights.h"
#include "quantize/statistics.h"
#include "text/token.h"

namespace bitfold {

/// Throws unless the model runs, and its text passes through all of `modules`. Lists those that it misses.
void require_calibratable(const Weights& weights, const std::set<std::string>& modules);

/// Runs `text` through the unchanged model, and hands each module's statistics to `consume`, in order.
///
/// All of the text passes through one layer before the next is loaded, so memory holds one layer, its
/// statistics and one vector a token. `progress` is given no work, only the chance to report and to cancel.
void calibrate(const Weights& weights, std::span<const Window> text, Calibration kind,
               std::set<std::string> modules, Progress& progress,
               FunctionRef<void(const std::string& module, const InputStatistics& statistics)> consume);

}  // namespace bitfold
