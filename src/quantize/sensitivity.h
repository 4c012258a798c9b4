// What each module's error costs, from forward passes alone.
//
// Every module is rounded to one coarse grid, with feedback. Its own sublayer shows how much it then disturbs
// the residual stream, which is cheap. What such a disturbance costs in KL is measured only for a fixed
// number of sets: each kind of projection, and each band of layers. Losses add, so the modules' shares are
// scaled until they agree with both kinds of total. Time therefore grows linearly with depth.
#pragma once

#include <map>
#include <set>

#include "base/progress.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// For each module, the KL that it adds for each unit of `distortion_of`.
using Sensitivities = std::map<std::string, double>;

Sensitivities measure_sensitivities(const Weights& weights, std::span<const Window> text,
                                    const std::set<std::string>& modules, Reporter& reporter);

}  // namespace bitfold
