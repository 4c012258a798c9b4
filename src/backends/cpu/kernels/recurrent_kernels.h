// Kernels that carry a state of fixed size from token to token.
#pragma once

#include "base/arithmetic.h"
#include "base/matrix.h"
#include "simd/dispatch.h"

namespace bitfold {

/// One head of the gated delta rule, for consecutive tokens. For each, with S a matrix of keys by values:
///
///   S = decay * S;  S += key (strength * (value - key S));  output = query S
///
/// Queries and keys are first brought to unit length, and queries then divided by the root of their width.
struct DeltaTask {
  /// Tokens are taken this many at a time.
  static constexpr size_t kChunk = 16;
  /// S lies in strips of this many values, each of which has a row for every key.
  static constexpr size_t kStrip = 32;

  static constexpr size_t state_floats(size_t key_dim, size_t value_dim) {
    return key_dim * round_up(value_dim, kStrip);
  }
  static constexpr size_t scratch_floats(size_t key_dim) { return 3 * kChunk * key_dim; }

  ConstFloats queries;
  ConstFloats keys;
  ConstFloats values;
  /// These two have one column.
  ConstFloats strengths;
  ConstFloats decays;
  /// May be the values.
  Floats outputs;
  float* state;
};

struct RecurrentKernels {
  /// Convolves each column of `x` in place. `taps` has a row for each tap, from the oldest token's on, and
  /// `history` one for each but the last.
  void (*convolve)(Floats x, ConstFloats taps, const float* biases, Floats history);
  void (*delta_rule)(const DeltaTask& task, float* scratch);
};

BITFOLD_DECLARE_KERNEL_TABLE(RecurrentKernels, recurrent_kernels)

}  // namespace bitfold
