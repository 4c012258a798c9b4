// Which tokens calibrate an expert. Those that chose it count as much as their router trusts it. Where they
// are too few to show every direction of its inputs, it borrows the tokens that came nearest to choosing it.
#pragma once

#include "backends/cpu/sublayers/mixture.h"

namespace bitfold {

struct ExpertSample {
  std::vector<uint32_t> tokens;
  /// Their mean square is one.
  std::vector<float> weights;
  /// It was chosen less than an eighth as often as the mean expert.
  bool is_seldom = false;

  /// The sample's rows among those of all tokens.
  Matrix gather(ConstFloats all, ThreadPool& pool) const;
  /// Multiplies each of the sample's rows by its weight.
  void weigh(Floats rows, ThreadPool& pool) const;
};

/// For each of `SublayerSpec::paths`, from the residual stream of all the text. A dense path takes every
/// token.
std::vector<ExpertSample> sample_experts(const SublayerSpec& sublayer, const LayerWeights& weights,
                                         ConstFloats hidden, Runtime& runtime);

/// What an MLP's output projection is given, from the result of its first. It lies in `projected`.
Floats activated(const PathSpec& mlp, Floats projected, const LayerWeights& weights, Runtime& runtime);

}  // namespace bitfold
