// OrbitQuant's checkpoints: docs/formats/orbitquant.md.
#pragma once

#include "formats/format.h"
#include "formats/orbitquant/choices.h"

namespace bitfold::orbitquant {

const Format& format();

std::unique_ptr<Reader> open(const Checkpoint& checkpoint);
std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::orbitquant
