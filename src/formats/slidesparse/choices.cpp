#include "formats/slidesparse/choices.h"

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/effort.h"
#include "weights/codes.h"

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

}  // namespace

Choices parse_choices(const std::string& preset, const Options& options) {
  Choices choices{
      .mode = options.enumerator<PruningMode>("--mode", std::span(kModeNames).first(kModeNames.size() - 1)),
      .ternary = options.has("--bitnet"),
      .skip_prune = options.has("--skip-prune"),
      .skip_slide = options.has("--skip-slide"),
      .compress = options.has("--compress")};
  if (parse_effort(options) > Effort::None) {
    if (choices.mode) options.fail("--mode", "--effort chooses the mode", "give one of them");
    choices.mode = PruningMode::SparseGpt;
  }
  if (!preset.empty()) choices.pattern = parse_preset(preset);
  options.choice("--Z", {"2"});
  if (const auto group_size = options.integer("--L", kZeros, kMaxGroupSize)) {
    if (!Sparsity::allows(*group_size)) options.fail("--L", "that is odd", "use an even number");
    choices.pattern = {static_cast<size_t>(*group_size)};
  }
  if (const auto name = options.choice("--output-dtype", {"int8", "fp8_e4m3", "bf16", "f16", "f32"}))
    choices.dtype = parse_code_type(*name);
  return choices;
}

}  // namespace bitfold::slidesparse
