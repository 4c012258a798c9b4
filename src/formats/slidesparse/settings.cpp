#include "formats/slidesparse/settings.h"

#include <fmt/core.h>

#include "bitfold/error.h"
#include "formats/bitnet/bitnet.h"
#include "formats/slidesparse/manifest.h"

namespace bitfold::slidesparse {
namespace {

Settings requested_settings(const Recipe& recipe, const Choices& choices) {
  Settings settings;
  if (recipe.like) {
    settings = parse_manifest(*recipe.like)->settings;
    // At 2:2 the slide is skipped for want of one, which says nothing of another pattern.
    if (!settings.pattern.prunes()) settings.skip_slide = false;
  }
  settings.pattern = choices.pattern.value_or(settings.pattern);
  settings.mode = choices.mode.value_or(settings.mode);
  if (settings.mode == PruningMode::Unknown) {
    throw UsageError(recipe.like->origin(), "it names a mode of pruning that bitfold does not have",
                     "add --mode, with magnitude, random, wanda or sparsegpt");
  }
  if (choices.dtype) settings.dtype = choices.dtype;
  settings.skip_prune |= choices.skip_prune;
  settings.skip_slide |= choices.skip_slide || !settings.pattern.prunes();
  settings.compress |= choices.compress;
  if (settings.compress && settings.skip_slide) {
    throw UsageError("--compress", "only slid weights can be compressed",
                     "use 2:4 or wider, without --skip-slide");
  }
  return settings;
}

/// Weights that already have 8 bits are only pruned, and keep their scales.
void keep_codes(const Checkpoint& source, const ScaledRows& first, const Choices& choices,
                Settings& settings) {
  const DType dtype = first.dtype();
  const std::string cause = fmt::format("its weights are already {}", code_type_name(dtype));
  if (choices.dtype && settings.dtype != dtype) {
    throw Error(source.path().string(), cause, "leave out --output-dtype, or convert the dense model");
  }
  if (choices.ternary && !bitnet::is_ternary_model(source)) {
    throw Error(source.path().string(), cause, "leave out --bitnet, or convert the dense model");
  }
  settings.dtype = dtype;
  settings.ternary = false;
}

void choose_rounding(const Checkpoint& source, const Recipe& recipe, const Choices& choices,
                     Settings& settings) {
  const bool ternary = choices.ternary || bitnet::is_ternary_model(source);
  if (settings.ternary && !ternary) {
    throw Error(source.path().string(),
                fmt::format("{} has ternary weights, which would ruin a model that is not BitNet",
                            recipe.like->origin()),
                fmt::format("add --bitnet to insist, or use --method slidesparse:{} without --like",
                            settings.pattern.name()));
  }
  settings.ternary = ternary;
  settings.dtype = settings.dtype.value_or(DType::I8);
  if (ternary && !is_scaled(*settings.dtype)) {
    throw Error(source.path().string(),
                fmt::format("its weights would be ternary, which {} has no scale for",
                            code_type_name(*settings.dtype)),
                "use --output-dtype int8 or fp8_e4m3");
  }
}

}  // namespace

std::string Settings::scheme() const {
  std::string text = pattern.name() + (skip_slide ? "" : " slid") + (compress ? " compressed" : "");
  if (dtype) text += fmt::format(", {}{}", ternary ? "ternary " : "", code_type_name(*dtype));
  return text;
}

Settings choose_settings(const Checkpoint& source, const ScaledRows* first, const Recipe& recipe,
                         const Choices& choices) {
  Settings settings = requested_settings(recipe, choices);
  if (first != nullptr && is_scaled(first->weight().dtype)) {
    keep_codes(source, *first, choices, settings);
  } else {
    choose_rounding(source, recipe, choices, settings);
  }
  // compressed-tensors decodes weights to their scales' type. Upstream's ternary scales are always BF16.
  settings.scale_dtype = recipe.dtype.value_or(settings.ternary ? DType::BF16 : main_dtype(source));
  return settings;
}

}  // namespace bitfold::slidesparse
