#pragma once

#include <optional>

#include "base/options.h"
#include "formats/widths.h"

namespace bitfold::vptq {

struct Sizes {
  std::optional<Budget> budget;
  std::optional<size_t> vector_len;
  std::optional<size_t> centroids;
  std::optional<size_t> residuals;
  std::optional<size_t> groups;
  std::optional<double> outlier_percent;
};

/// The preset and the options overrule a manifest in this order, since a budget undoes earlier sizes.
struct Choices {
  Sizes preset;
  Sizes options;
  /// Its types are presets.
  WidthChoices widths;
};

Sizes parse_preset(const std::string& preset);
Choices parse_choices(const std::string& preset, const Options& options);

}  // namespace bitfold::vptq
