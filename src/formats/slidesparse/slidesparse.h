// SlideSparse checkpoints: docs/formats/slidesparse.md.
#pragma once

#include "formats/format.h"
#include "formats/slidesparse/choices.h"

namespace bitfold::slidesparse {

const Format& format();

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::slidesparse
