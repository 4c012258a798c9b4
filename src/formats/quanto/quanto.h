// optimum-quanto's checkpoints: docs/formats/quanto.md.
#pragma once

#include "formats/format.h"
#include "formats/quanto/choices.h"

namespace bitfold::quanto {

const Format& format();

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::quanto
