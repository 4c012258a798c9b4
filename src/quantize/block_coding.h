#pragma once

#include "weights/blocks.h"

namespace bitfold {

/// Eight columns take their magnitudes from one or two points, and their signs apart. A code is the index of
/// a magnitude among the first eight levels, and a sign above it.
struct Lattice {
  /// Words of codes, as in a WordRow. A point of four columns has them in the low halves of its bytes.
  std::span<const uint32_t> points{};
  size_t columns = 0;
  /// Of each eight columns, an even number are negative.
  bool even_signs = false;
};

/// Which values of a BlockLayout a format can store.
struct BlockCoding {
  struct Multipliers {
    int lowest = 1;
    int highest = 1;
    int step = 1;
  };
  enum class Scales { Any, Positive, PowersOfTwo };

  BlockLayout layout;
  int lowest_level = INT8_MIN;
  int highest_level = INT8_MAX;
  /// Those of mins too.
  Multipliers multipliers{};
  Scales scales = Scales::Any;
  Lattice lattice{};
};

}  // namespace bitfold
