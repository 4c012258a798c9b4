// What happens to a token on its way into a product: it is gathered, rotated and then rounded.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <variant>
#include <vector>

#include "base/dtype.h"
#include "simd/isa.h"
#include "weights/codebook.h"

namespace bitfold {

/// From a model's features to the columns in which a matrix is coded.
struct Transform {
  /// Column i is feature `sources[i]` times `factors[i]`. The sources are a permutation.
  std::vector<uint32_t> sources;
  std::vector<float> factors;
  /// Then each run of this many columns takes the orthonormal Hadamard transform. It is a power of two.
  size_t hadamard_block = 1;

  /// Transforms `features / divisor`.
  void apply(std::span<const float> features, std::span<float> columns, Isa isa, float divisor = 1) const;
  /// Gives the weights that do to features what these do to columns. It uses `columns` up.
  void apply_transposed(std::span<float> columns, std::span<float> features, Isa isa) const;
};

struct Unrounded {
  /// A tuned product may round all the same, but to no fewer bits.
  size_t least_bits = 16;

  bool operator==(const Unrounded&) const = default;
};

/// To I8 or a float8, with the token's largest magnitude at the largest code.
struct RoundByPeak {
  /// BitNet's floor under that magnitude.
  static constexpr float kLeastPeak = 1e-5F;

  DType codes;

  bool operator==(const RoundByPeak&) const = default;
};

/// To I8 or a float8, in units of `scale`, with saturation.
struct RoundByScale {
  DType codes;
  float scale;

  bool operator==(const RoundByScale&) const = default;
};

/// The token keeps its length. Divided by that plus `epsilon`, each value takes the nearest centroid.
struct RoundDirection {
  CodebookPtr codebook;
  float epsilon;

  bool operator==(const RoundDirection&) const = default;
};

/// Matrices with equal stages share the work. Transforms and codebooks are equal if they are the same object.
struct InputStage {
  size_t features = 0;
  std::shared_ptr<const Transform> transform{};  ///< null for none
  std::variant<Unrounded, RoundByPeak, RoundByScale, RoundDirection> rounding{};

  bool rounds() const { return !std::holds_alternative<Unrounded>(rounding); }
  bool changes_tokens() const { return transform != nullptr || rounds(); }

  /// The definition: the values that the weights meet. The two spans do not overlap.
  void apply(std::span<const float> token, std::span<float> columns, Isa isa) const;
  /// The part before rounding, for `token / divisor`.
  void apply_transform(std::span<const float> token, std::span<float> columns, Isa isa,
                       float divisor = 1) const;

  bool operator==(const InputStage&) const = default;
};

}  // namespace bitfold
