#pragma once

#include "formats/vptq/stored_module.h"

namespace bitfold::vptq {

/// Whether a tensor of this name holds integers, which upstream may label as floats.
bool names_integers(std::string_view tensor);

/// Every module that the config names must be quantized, although a reader can run a dense one.
void verify_config(const Checkpoint& checkpoint);

/// The permutation, and the range of every index.
void verify_indices(const StoredModule& module, const Checkpoint& checkpoint);

}  // namespace bitfold::vptq
