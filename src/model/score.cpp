#include "model/score.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/buffer.h"

namespace bitfold {
namespace {

/// The softmax of one row of logits. `weights` is left holding the unnormalised probabilities.
struct Distribution {
  Distribution(std::span<const float> row, std::span<float> weights, const VectorKernels& kernels)
      : logits(row), best(kernels.largest(row)), total(kernels.exponentials(row, best, 1, weights.data())) {}

  double log_normaliser() const { return best + std::log(total); }
  double loss(Token token) const { return log_normaliser() - logits[token]; }
  ptrdiff_t favourite() const { return std::ranges::find(logits, best) - logits.begin(); }

  std::span<const float> logits;
  float best;
  double total;
};

}  // namespace

TokenScore score_token(std::span<const float> logits, std::span<const float> reference_logits, Token target,
                       const VectorKernels& kernels) {
  thread_local Buffer<float> buffer;
  const std::span<float> weights = buffer.scratch(logits.size());
  const Distribution model(logits, weights, kernels);
  if (reference_logits.empty()) return {.loss = model.loss(target)};

  const Distribution reference(reference_logits, weights, kernels);
  double gap = 0;
#pragma omp simd reduction(+ : gap)
  for (size_t i = 0; i < logits.size(); ++i) gap += double{weights[i]} * (reference_logits[i] - logits[i]);
  return {model.loss(target), reference.loss(target),
          gap / reference.total + model.log_normaliser() - reference.log_normaliser(),
          model.favourite() == reference.favourite() ? 1.0 : 0.0};
}

TokenScore score_state(std::span<const float> state, std::span<const float> reference) {
  double ours = 0;
  double theirs = std::numeric_limits<float>::min();
  double product = 0;
  for (size_t i = 0; i < state.size(); ++i) {
    ours += double{state[i]} * state[i];
    theirs += double{reference[i]} * reference[i];
    product += double{state[i]} * reference[i];
  }
  return {.kl = (ours - 2 * product + theirs) / theirs,
          .agreement = ours > 0 ? product / std::sqrt(ours * theirs) : 0};
}

}  // namespace bitfold
