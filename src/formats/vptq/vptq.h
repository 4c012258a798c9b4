// VPTQ's checkpoints: docs/formats/vptq.md.
#pragma once

#include "formats/format.h"
#include "formats/vptq/choices.h"

namespace bitfold::vptq {

const Format& format();

std::unique_ptr<Reader> open(const Checkpoint& checkpoint);
std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::vptq
