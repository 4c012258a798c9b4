// Rounds all of a row at once, by the alternating direction method of multipliers (Boyd and others, 2011).
//
// It takes turns between the free weights that lose the least while staying near the grid's, and the grid's
// nearest to those. The pull between them grows until they agree. Unlike the sweep, it can change its mind
// about early columns; it costs about a hundred sweeps.
#pragma once

#include <vector>

#include "backends/runtime.h"
#include "base/function_ref.h"
#include "quantize/grid.h"

namespace bitfold {

/// Its matrices have a row for each input, and a column for each output.
class Splitting {
 public:
  Splitting(ConstFloats hessian, size_t tokens, size_t cell_columns, Runtime& runtime);

  /// For the grid's rounding. They point into this.
  std::span<const Cell> cells() const { return cells_; }

  /// `round` leaves each of `misses` less its nearest point. Returns the weights less its last points.
  Matrix run(ConstFloats weights, Floats misses, FunctionRef<void()> round) const;

 private:
  Runtime& runtime_;
  /// For each strength of pull, how far the free weights follow it.
  std::vector<Matrix> responses_;
  std::vector<double> covariances_;
  std::vector<Cell> cells_;
};

}  // namespace bitfold
