// `--size`, `--bits` and `--set`: the modules' widths, for every method that has a choice of them.
#pragma once

#include "base/options.h"
#include "containers/modules.h"

namespace bitfold {

/// At most one is set. With neither, it is the size that the method's own choice of widths has.
struct Budget {
  /// Of all the weight files.
  std::optional<uint64_t> bytes{};
  /// The mean of the compressed modules.
  std::optional<double> bits{};
};

struct WidthChoices {
  /// The type that the last matching pattern gives.
  std::optional<std::string> fixed_type(const std::string& module) const;
  /// Throws for a pattern that matches none of those that are compressed.
  void require_matches(const Checkpoint& source, std::span<const Module> modules) const;

  std::optional<Budget> budget;
  /// Patterns, and types in the method's own words.
  std::vector<std::pair<std::string, std::string>> fixed;
};

OptionSpec size_option();
OptionSpec bits_option();
OptionSpec set_option();

/// `--set` takes one of `types`, or any if there are none.
WidthChoices parse_widths(const Options& options, const std::vector<std::string>& types = {});

/// Throws UsageError if there is a budget.
void refuse_preset(const WidthChoices& widths, const std::string& method, const std::string& preset);

}  // namespace bitfold
