#pragma once

#include <algorithm>

#include "backends/cpu/word_matrix.h"
#include "quantize/borrowed_weights.h"

namespace bitfold {

inline bool multiplies_words(const Runtime& runtime) { return !runtime.backend && !runtime.exact; }

/// The same model, faster on batches and a little less exact.
class RoughWeights final : public BorrowedWeights {
 public:
  explicit RoughWeights(const Weights& original) : BorrowedWeights(original) {}

  LinearPtr linear(const LinearSpec& spec) const override { return linear_of_projections(spec); }

  LinearPtr linear_of(std::span<const CodedMatrix> matrices) const override {
    const auto is_dense = [](const CodedMatrix& matrix) { return matrix.only_term<FloatTerm>() != nullptr; };
    return multiplies_words(runtime()) && std::ranges::all_of(matrices, is_dense)
               ? word_linear(matrices, runtime())
               : BorrowedWeights::linear_of(matrices);
  }
};

}  // namespace bitfold
