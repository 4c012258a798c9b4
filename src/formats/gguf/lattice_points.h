// The points that each IQ type chooses from. Each is a word of codes with no signs, as in a Lattice. A point
// of four columns has them in the low halves of its bytes.
#pragma once

#include <array>
#include <cstdint>

namespace bitfold::gguf {

extern const std::array<uint32_t, 256> kIq2XxsPoints;
extern const std::array<uint32_t, 512> kIq2XsPoints;
extern const std::array<uint32_t, 1024> kIq2SPoints;
extern const std::array<uint32_t, 256> kIq3XxsPoints;
extern const std::array<uint32_t, 512> kIq3SPoints;
extern const std::array<uint32_t, 2048> kIq1Points;

}  // namespace bitfold::gguf
