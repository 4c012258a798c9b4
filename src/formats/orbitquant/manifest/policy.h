// Which modules a config compresses, and at how many bits. Upstream's loader works this out again from the
// names alone, so a writer must agree with it exactly.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/orbitquant/manifest/config.h"

namespace bitfold::orbitquant {

enum class Storage { Dense, Rotated, AdaLn };

struct Verdict {
  Storage storage = Storage::Dense;
  /// The type that a dense module changes to.
  std::optional<DType> cast{};
};

/// A pattern from one of the config's lists: a whole-name glob if it has a wildcard, or else a substring.
bool matches(const std::string& pattern, const std::string& module);

/// The config with its target policy named: "auto" goes by the class in the model's config.json.
Config with_named_policy(const Config& config, const Checkpoint& checkpoint);

// The functions below need a named policy.

/// For a Linear or a Conv1D of this name.
Verdict judge(const Config& config, const std::string& module);

/// The width of each rotated module after protection, given all of them.
std::vector<size_t> protected_widths(const Config& config, const std::vector<std::string>& rotated);

}  // namespace bitfold::orbitquant
