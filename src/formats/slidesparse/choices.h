#pragma once

#include <array>
#include <optional>

#include "base/dtype.h"
#include "base/options.h"
#include "weights/sparsity.h"

namespace bitfold::slidesparse {

/// A manifest may name one that is Unknown.
enum class PruningMode { Magnitude, Random, Wanda, SparseGpt, Unknown };
inline constexpr std::array kModeNames = {"magnitude", "random", "wanda", "sparsegpt", "unknown"};

/// What a preset and options ask for. What they leave unset comes from a manifest, or is the default.
struct Choices {
  std::optional<Sparsity> pattern;
  std::optional<PruningMode> mode;
  std::optional<DType> dtype;
  bool ternary = false;
  bool skip_prune = false;
  bool skip_slide = false;
  bool compress = false;
};

Choices parse_choices(const std::string& preset, const Options& options);

}  // namespace bitfold::slidesparse
