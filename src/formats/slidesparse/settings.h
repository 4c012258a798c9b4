#pragma once

#include <optional>
#include <string>

#include "base/dtype.h"
#include "formats/recipe.h"
#include "formats/scaled_rows.h"
#include "formats/slidesparse/choices.h"

namespace bitfold::slidesparse {

/// The options of one conversion.
struct Settings {
  Sparsity pattern;
  PruningMode mode = PruningMode::Magnitude;
  bool ternary = false;
  /// Of the output's codes. A manifest may not say.
  std::optional<DType> dtype;
  /// Of the scales that the conversion makes.
  DType scale_dtype = DType::BF16;
  bool skip_prune = false;
  bool skip_slide = false;
  bool compress = false;

  bool prunes() const { return pattern.prunes() && !skip_prune; }
  /// "2:8 slid, ternary int8".
  std::string scheme() const;
};

/// What a request means for this source, with `dtype` set. `first` is its first quantized module, if any.
Settings choose_settings(const Checkpoint& source, const ScaledRows* first, const Recipe& recipe,
                         const Choices& choices);

}  // namespace bitfold::slidesparse
