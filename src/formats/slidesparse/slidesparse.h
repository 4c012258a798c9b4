// SlideSparse checkpoints, and the BitNet and W8A8 ones that they are made from: docs/formats/slidesparse.md.
#pragma once

#include "formats/format.h"

namespace bitfold::slidesparse {

const Format& format();

std::unique_ptr<Reader> open(const Checkpoint& checkpoint);
std::unique_ptr<Encoder> plan(const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::slidesparse
