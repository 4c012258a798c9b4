#pragma once

#include <vector>

#include "base/progress.h"
#include "model/weights.h"
#include "text/token.h"

namespace bitfold {

/// Finds the layers that compression harms, on a short text.
///
/// Each layer is given the source's own input, so that it answers for its own error alone. The error is that
/// of what it adds to a token's state, relative to what the source's layer adds. Unlike an error in the
/// weights, it counts rounded activations, and gives credit for errors that cancel.
class LayerProbe {
 public:
  static constexpr size_t kTokens = 256;

  /// Takes the start of `text`.
  LayerProbe(const Weights& source, std::span<const Token> text);

  /// For each layer, the root mean square over the tokens.
  std::vector<double> errors(const Weights& compressed, Reporter& reporter) const;

 private:
  Matrix output_of(size_t layer, const ModelSpec& spec, const Weights& weights) const;

  ModelSpec spec_;
  /// The source's: before each layer, and after the last.
  std::vector<Matrix> states_;
};

}  // namespace bitfold
