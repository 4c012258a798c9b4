#include "formats/vptq/choices.h"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "formats/effort.h"
#include "formats/vptq/codebooks.h"
#include "formats/vptq/layout.h"
#include "formats/vptq/sizing.h"

namespace bitfold::vptq {
namespace {

constexpr double kFewestBits = 1;
constexpr double kMostBits = 8;
constexpr double kMostOutlierPercent = 50;

/// The options that a preset stands for: "3bit", "v4-k256" or "v8-k65536-4096".
Options preset_options(const std::string& preset) {
  if (preset.empty()) return {};
  if (preset.ends_with("bit")) return {{"--bits", preset.substr(0, preset.size() - 3)}};
  const std::vector<std::string_view> parts = split(preset, '-');
  if (parts.size() < 2 || parts.size() > 3 || !parts[0].starts_with('v') || !parts[1].starts_with('k')) {
    throw UsageError("--method vptq:" + preset, "that preset is not supported",
                     "give bits, as in vptq:3bit, or sizes, as in vptq:v8-k65536-4096");
  }
  const std::string_view residuals = parts.size() == 3 ? parts[2] : "0";
  return {{"--vector-len", std::string(parts[0].substr(1))},
          {"--num-centroids", std::string(parts[1].substr(1))},
          {"--num-res-centroids", std::string(residuals.substr(residuals.starts_with('r') ? 1 : 0))}};
}

/// Upstream spells "none" as -1.
std::optional<size_t> codebook_size(const Options& options, std::string_view name, int64_t lowest) {
  const std::optional<int64_t> given = options.integer(name, lowest, kMaxCentroids);
  if (!given) return std::nullopt;
  const auto size = static_cast<size_t>(std::max<int64_t>(*given, 0));
  if (size == 1 || std::popcount(size) > 1)
    options.fail(name, "that is not 2, 4, 8 or a higher power of two", "use one, such as 256");
  return size;
}

Sizes parse_sizes(const Options& options) {
  options.number("--bits", kFewestBits, kMostBits);
  const Sizes sizes{.budget = parse_widths(options).budget,
                    .vector_len = options.integer("--vector-len", 2, kLongestVector),
                    .centroids = codebook_size(options, "--num-centroids", 2),
                    .residuals = codebook_size(options, "--num-res-centroids", -1),
                    .groups = options.integer("--group-num", 1, kMaxPermutedColumns),
                    .outlier_percent = options.number("--npercent", 0, kMostOutlierPercent)};
  if (sizes.budget && sizes.centroids) {
    options.fail(sizes.budget->bits ? "--bits" : "--size",
                 "it chooses the codebooks' sizes, but so does --num-centroids", "leave one of them out");
  }
  return sizes;
}

}  // namespace

Sizes parse_preset(const std::string& preset) { return parse_sizes(preset_options(preset)); }

Choices parse_choices(const std::string& preset, const Options& options) {
  if (parse_effort(options) == Effort::None)
    options.fail("--effort", "VPTQ cannot do without calibration", "use quick, normal or best");
  const WidthChoices widths = parse_widths(options);
  for (const auto& [pattern, type] : widths.fixed) {
    if (!type.starts_with('v'))
      throw UsageError(fmt::format("--set {}={}", pattern, type), "those are not codebooks' sizes",
                       "give them as in v4-k256-256");
    parse_preset(type);
  }
  return {parse_preset(preset), parse_sizes(options), widths};
}

}  // namespace bitfold::vptq
