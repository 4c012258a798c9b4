#pragma once

#include <cmath>
#include <span>

#include "backends/cpu/kernels/vector_kernels.h"
#include "text/token.h"

namespace bitfold {

/// Of one token, or a sum of such.
struct TokenScore {
  double loss = 0;
  double reference_loss = 0;
  double kl = 0;
  double agreement = 0;

  void operator+=(const TokenScore& other) {
    loss += other.loss;
    reference_loss += other.reference_loss;
    kl += other.kl;
    agreement += other.agreement;
  }
};

/// `reference_logits` may be empty.
TokenScore score_token(std::span<const float> logits, std::span<const float> reference_logits, Token target,
                       const VectorKernels& kernels);

/// For a model with no head: `kl` is the state's relative squared error, and `agreement` its cosine.
TokenScore score_state(std::span<const float> state, std::span<const float> reference);

/// How far final hidden states are from a reference's, over many tokens.
struct StateDistance {
  /// From the mean of `score_state`.
  static StateDistance of(const TokenScore& mean) { return {std::sqrt(mean.kl), mean.agreement}; }

  double relative_error = 0;
  double cosine = 1;
};

}  // namespace bitfold
