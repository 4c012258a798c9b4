#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/runtime.h"
#include "base/matrix.h"

namespace bitfold {

/// What error feedback needs. The error of column p, divided by upper[p][p], is taken from each later column
/// q in proportion to upper[p][q].
struct HessianFactor {
  /// UᵀU is the inverse of the damped Hessian.
  Matrix upper;
  /// Sentences for `ModuleOutcome::notes`, if the Hessian was singular.
  std::vector<std::string> notes;
};

/// Adds `damping` times the mean of the diagonal to the diagonal, and more if the Hessian is singular.
/// `tokens` is how many inputs it was estimated from.
HessianFactor factor_hessian(ConstFloats hessian, size_t tokens, float damping, Runtime& runtime);

/// Damps each input in proportion to its own energy. A share of the mean would be set by a few outliers, and
/// would drown out what is known of all the other inputs. None counts as fainter than the median, or feedback
/// would give a faint input weights many times its own.
///
/// Position p of the factor stands for input `order[p]`.
HessianFactor factor_with_relative_damping(ConstFloats hessian, size_t tokens, float damping,
                                           std::span<const uint32_t> order, Runtime& runtime);

/// The inputs from the strongest to the weakest: feedback then leaves the most columns to make up for the
/// errors that cost the most. Each aligned run of `cell_columns` stays together, and in order.
std::vector<uint32_t> order_by_energy(ConstFloats hessian, size_t cell_columns);

/// tr(D H Dᵀ): the mean squared output of the rows D, over the inputs that gave H.
double output_energy(ConstFloats rows, ConstFloats hessian, Runtime& runtime);

}  // namespace bitfold
