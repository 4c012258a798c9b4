// transformers 5 renames the tensors of some models as it loads them. A format's own loader goes by the names
// in memory, so what is written for it has to use those.
#pragma once

#include <string>
#include <vector>

#include "containers/checkpoint.h"

namespace bitfold {

/// What transformers 5 calls a tensor or a module of this checkpoint. A name that is already so stays.
std::string loaded_name(const Checkpoint& checkpoint, std::string name);

/// Every name that a module may have in memory, its stored one first: under either release of transformers,
/// in the whole model or in its base model.
std::vector<std::string> names_in_memory(const Checkpoint& checkpoint, const std::string& module);

}  // namespace bitfold
