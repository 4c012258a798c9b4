#pragma once

#include <optional>
#include <string>

#include "base/dtype.h"
#include "formats/recipe.h"
#include "formats/slidesparse/pattern.h"

namespace bitfold::slidesparse {

struct Contents;

/// The options of one conversion.
struct Settings {
  Pattern pattern;
  std::string mode = "magnitude";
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

/// What `recipe` means for this source, with `dtype` set. `quantized` is nothing for a plain dense source.
Settings choose_settings(const Checkpoint& source, const std::optional<Contents>& quantized,
                         const Recipe& recipe);

}  // namespace bitfold::slidesparse
