#pragma once

#include <span>

#include "containers/checkpoint.h"
#include "formats/description.h"

namespace bitfold {

/// Throws if a tensor outside `modules` holds quantized codes. Whatever the config says, those would pass for
/// dense weights, without their scales.
void refuse_stray_codes(const Checkpoint& checkpoint, std::span<const CompressedModule> modules);

}  // namespace bitfold
