// Exact rescalings. A matrix's column may be made larger if what feeds it is made smaller: a norm's gain, or
// a row of the MLP's up projection. The model is the same, but its groups of weights share their scales
// better.
#pragma once

#include <map>
#include <set>

#include "base/progress.h"
#include "model/score.h"
#include "quantize/borrowed_weights.h"

namespace bitfold {

/// Whose rounding the factors should ease.
enum class Folding { None, ForWeights, ForInputs };

/// By module. Factors are few and far apart, so they can be told from a result and its source.
struct Folds {
  using Factors = std::map<std::string, std::vector<float>>;

  /// The quarter of an octave that is nearest, from 1/4 to 4.
  static float nearest_factor(float wanted);
  /// It fits any dense type that a norm may be stored in.
  static float folded_gain(float gain, float factor);

  static bool suits_norm(const SublayerSpec& sublayer);
  /// Null unless the rows of this part only multiply the output projection's inputs.
  static const LinearSpec::Part* up_of(const SublayerSpec& sublayer);

  /// Each factor multiplies a column of the matrices that follow.
  void fold_norm(const SublayerSpec& sublayer, std::span<const float> stored_gains,
                 std::span<const float> factors);
  /// Only after its norm, whose gains then show that the sublayer was folded.
  void fold_up(const SublayerSpec& sublayer, std::span<const float> factors);

  /// Rescales some rows of a module, which start at `first`.
  void apply(const std::string& module, size_t first, Floats weights) const;

  /// What norms now hold.
  Factors gains;
  /// What weights are multiplied by.
  Factors columns;
  Factors rows;
};

/// Only `modules` may change, and the norms that feed nothing else.
Folds choose_folds(const Weights& weights, std::span<const Window> text, const std::set<std::string>& modules,
                   Folding aim, Reporter& reporter);

/// It borrows both.
class FoldedWeights final : public BorrowedWeights {
 public:
  FoldedWeights(const Weights& original, const Folds& folds) : BorrowedWeights(original), folds_(folds) {}

  CodedMatrix projection(const LinearSpec::Part& part, const LinearSpec& spec) const override;
  LinearPtr linear(const LinearSpec& spec) const override;
  NormWeights norm(const NormSpec& spec) const override;

 private:
  const Folds& folds_;
};

}  // namespace bitfold
