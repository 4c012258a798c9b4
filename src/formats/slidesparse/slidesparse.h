// SlideSparse checkpoints: docs/formats/slidesparse.md.
#pragma once

#include "formats/format.h"

namespace bitfold::slidesparse {

const Format& format();

std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::slidesparse
