#pragma once

#include <array>
#include <optional>

#include "formats/quanto/map.h"
#include "formats/rounding_option.h"
#include "formats/widths.h"

namespace bitfold::quanto {

enum class Optimizer { Absmax, Max, Hqq };
inline constexpr std::array kOptimizerNames = {"absmax", "max", "hqq"};

/// What a preset and options ask for. What they leave unset comes from a manifest, or is the default.
struct Choices {
  std::optional<const QType*> weights;
  std::optional<const QType*> activations;  ///< null for none
  std::optional<Optimizer> optimizer;
  Rounding rounding = Rounding::Nearest;
  bool quantizes_head = false;
  std::optional<Effort> effort;
  WidthChoices widths;

  Setting overrule(const Setting& setting) const {
    return {weights.value_or(setting.weights), activations.value_or(setting.activations)};
  }
};

Choices parse_choices(const std::string& preset, const Options& options);

}  // namespace bitfold::quanto
