#include "formats/widths.h"

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

std::optional<Budget> parse_budget(const Options& options) {
  if (options.has("--size") && options.has("--bits"))
    options.fail("--bits", "--size sets the budget already", "give one of them");
  if (const std::optional<double> bits = options.number("--bits", 1, 32)) return Budget{.bits = bits};
  const std::optional<uint64_t> size = options.size("--size");
  return size ? std::optional(Budget{.bytes = size}) : std::nullopt;
}

}  // namespace

OptionSpec size_option() {
  return {"--size", "SIZE", "Choose each module's width so that the weights fit, as in 90MB or 3.5GiB"};
}
OptionSpec bits_option() { return {"--bits", "B", "Choose each module's width for this true mean"}; }
OptionSpec set_option() {
  return {.name = "--set",
          .value = "GLOB=TYPE",
          .help = "Fix the type of the modules that match",
          .repeatable = true};
}

WidthChoices parse_widths(const Options& options, const std::vector<std::string>& types) {
  WidthChoices widths{.budget = parse_budget(options)};
  for (const std::string& setting : options.list("--set")) {
    const size_t equals = setting.rfind('=');
    if (equals == setting.npos || equals + 1 == setting.size())
      throw UsageError("--set " + setting, "it names no type", "write it as in --set '*.mlp.*=TYPE'");
    const std::string type = setting.substr(equals + 1);
    if (!types.empty() && std::ranges::count(types, type) == 0)
      throw UsageError("--set " + setting, "this method has no such type", "use one of: " + join(types));
    widths.fixed.emplace_back(setting.substr(0, equals), type);
  }
  return widths;
}

void refuse_preset(const WidthChoices& widths, const std::string& method, const std::string& preset) {
  if (!widths.budget || preset.empty()) return;
  throw UsageError(fmt::format("--method {}:{}", method, preset), "a budget chooses the types itself",
                   fmt::format("use --method {}, or leave out the budget", method));
}

std::optional<std::string> WidthChoices::fixed_type(const std::string& module) const {
  std::optional<std::string> last;
  for (const auto& [pattern, type] : fixed) {
    if (glob_match(pattern, module)) last = type;
  }
  return last;
}

void WidthChoices::require_matches(const Checkpoint& source, std::span<const Module> modules) const {
  for (const auto& setting : fixed) {
    if (std::ranges::any_of(modules,
                            [&](const Module& module) { return glob_match(setting.first, module.name); }))
      continue;
    throw Error(source.path().string(),
                fmt::format("--set '{}' matches none of the modules that are compressed", setting.first),
                "a pattern covers a whole name, as in '*.mlp.*'");
  }
}

}  // namespace bitfold
