// Checkpoints of AutoGPTQ, GPTQModel and AutoAWQ. They are read, and not written.
#pragma once

#include "containers/checkpoint.h"
#include "formats/reader.h"

namespace bitfold::gptq {

/// Null if the checkpoint is in neither format.
std::unique_ptr<Reader> open(const Checkpoint& checkpoint);

}  // namespace bitfold::gptq
