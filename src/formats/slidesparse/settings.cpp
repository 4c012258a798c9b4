#include "formats/slidesparse/settings.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/bitnet/bitnet.h"
#include "formats/slidesparse/manifest.h"

namespace bitfold::slidesparse {
namespace {

/// Upstream's code counts a group's zeros, and its paper the weights that are left: 2:8 is 6:8.
Sparsity parse_preset(const std::string& preset) {
  const std::vector<std::string_view> parts = split(preset, ':');
  const auto count = static_cast<size_t>(parse_integer(parts.front()).value_or(0));
  const auto group_size = static_cast<size_t>(parse_integer(parts.back()).value_or(0));
  if (parts.size() != 2 || !Sparsity::allows(group_size) || count == 0 ||
      (count != kZeros && count != group_size - kZeros)) {
    throw UsageError("--method slidesparse:" + preset, "there is no such pattern",
                     fmt::format("use 2:L with an even L up to {}, such as 2:8 (or 6:8)", kMaxGroupSize));
  }
  return {group_size};
}

void apply_options(const Options& options, Settings& settings) {
  options.choice("--Z", {"2"});
  if (const auto group_size = options.integer("--L", kZeros, kMaxGroupSize)) {
    if (!Sparsity::allows(*group_size)) options.fail("--L", "that is odd", "use an even number");
    settings.pattern = {static_cast<size_t>(*group_size)};
  }
  settings.mode = options.text("--mode").value_or(settings.mode);
  Options{{"--mode", settings.mode}}.choice("--mode", {"magnitude", "random", "wanda", "sparsegpt"});
  if (const auto name = options.choice("--output-dtype", {"int8", "fp8_e4m3", "bf16", "f16", "f32"})) {
    settings.dtype = parse_code_type(*name);
  }
  settings.skip_prune |= options.has("--skip-prune");
  settings.skip_slide |= options.has("--skip-slide") || !settings.pattern.prunes();
  settings.compress |= options.has("--compress");
  if (settings.compress && settings.skip_slide) {
    throw UsageError("--compress", "only slid weights can be compressed",
                     "use 2:4 or wider, without --skip-slide");
  }
}

Settings requested_settings(const Recipe& recipe) {
  Settings settings;
  if (recipe.like) {
    settings = parse_manifest(*recipe.like)->settings;
    // At 2:2 the slide is skipped for want of one, which says nothing of another pattern.
    if (!settings.pattern.prunes()) settings.skip_slide = false;
  }
  if (!recipe.preset.empty()) settings.pattern = parse_preset(recipe.preset);
  apply_options(recipe.options, settings);
  return settings;
}

/// Weights that already have 8 bits are only pruned, and keep their scales.
void keep_codes(const Checkpoint& source, const ScaledRows& first, const Options& options,
                Settings& settings) {
  const DType dtype = first.dtype();
  const std::string cause = fmt::format("its weights are already {}", code_type_name(dtype));
  if (options.has("--output-dtype") && settings.dtype != dtype) {
    throw Error(source.path().string(), cause, "leave out --output-dtype, or convert the dense model");
  }
  if (options.has("--bitnet") && !bitnet::is_ternary_model(source)) {
    throw Error(source.path().string(), cause, "leave out --bitnet, or convert the dense model");
  }
  settings.dtype = dtype;
  settings.ternary = false;
}

void choose_rounding(const Checkpoint& source, const Recipe& recipe, Settings& settings) {
  const bool ternary = recipe.options.has("--bitnet") || bitnet::is_ternary_model(source);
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

Settings choose_settings(const Checkpoint& source, const ScaledRows* first, const Recipe& recipe) {
  Settings settings = requested_settings(recipe);
  if (first != nullptr && is_scaled(first->weight().dtype)) {
    keep_codes(source, *first, recipe.options, settings);
  } else {
    choose_rounding(source, recipe, settings);
  }
  // compressed-tensors decodes weights to their scales' type. Upstream's ternary scales are always BF16.
  settings.scale_dtype = recipe.dtype.value_or(settings.ternary ? DType::BF16 : main_dtype(source));
  return settings;
}

}  // namespace bitfold::slidesparse
