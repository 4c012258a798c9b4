#pragma once

#include <string>
#include <vector>

#include "architectures/model_spec.h"
#include "containers/checkpoint.h"

namespace bitfold {

/// What an error in each column of a module may cost, with no text to tell: an input is likely to be large if
/// the norm before it has a large weight. Empty if no norm comes just before it. The embedding of a tied head
/// goes by the head's name.
std::vector<float> guess_costs(const ModelSpec& spec, const Checkpoint& checkpoint,
                               const std::string& module);

}  // namespace bitfold
