// Tuning, after the sweep: coordinate descent on the same loss. Each block's scale is refitted by least
// squares, and each weight is rounded again to suit all the others.
#pragma once

#include "backends/runtime.h"
#include "base/matrix.h"

namespace bitfold {

/// Some rounded rows, which tuning changes in place.
class TunableRows {
 public:
  virtual ~TunableRows() = default;

  /// The columns that share a scale.
  virtual size_t block_columns() const = 0;
  /// Multiplies a block by `factor`, as nearly as can be stored, and gives what it then decodes to.
  virtual void rescale(size_t row, size_t block, float factor, std::span<float> decoded) = 0;
  /// Moves one weight from `current` to the point nearest to `wanted`, and returns that.
  virtual float round(size_t row, size_t column, float current, float wanted) = 0;
};

struct Tuner {
  bool is_on() const { return held_out_hessian.rows > 0; }
  /// Returns whether `rows` are then nearer to `weights` on the held-out text. If not, the caller drops them.
  bool improve(ConstFloats weights, TunableRows& rows) const;

  ConstFloats hessian;
  ConstFloats held_out_hessian;
  Runtime& runtime;
};

}  // namespace bitfold
