// VPTQ's checkpoints: docs/formats/vptq.md.
#pragma once

#include "formats/format.h"

namespace bitfold::vptq {

const Format& format();

std::unique_ptr<Reader> open(const Checkpoint& checkpoint);
std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::vptq
