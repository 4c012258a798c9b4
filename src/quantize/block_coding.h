#pragma once

#include "weights/blocks.h"

namespace bitfold {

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
