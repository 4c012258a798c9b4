#pragma once

#include <span>
#include <vector>

#include "backends/cpu/for_each_token.h"
#include "base/matrix.h"
#include "model/sequence.h"

namespace bitfold {

/// The tokens of one step, which may belong to several sequences, and the memory that blocks work in.
struct Batch {
  struct Slot {
    Sequence* sequence;
    size_t position;
  };

  /// Each segment starts where its sequence ends.
  void assign(std::span<const Segment> new_segments, const DecoderConfig& config);

  size_t size() const { return slots.size(); }

  std::vector<Segment> segments;
  std::vector<Slot> slots;  ///< one a token
  Matrix angles;            ///< one row a token, from `Rope::angles_at`

  Matrix normed;
  Matrix qkv;
  Matrix attended;
  Matrix gate_up;
  Matrix update;
};

}  // namespace bitfold
