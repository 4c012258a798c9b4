#pragma once

#include "formats/effort.h"
#include "formats/encoder.h"
#include "formats/gguf/mixes.h"
#include "formats/widths.h"

namespace bitfold::gguf {

struct Choices {
  /// Null for the default.
  const Mix* mix = nullptr;
  /// Every matrix takes this, if it fits.
  std::optional<Type> pure{};
  /// Patterns of names. The last that matches decides.
  std::vector<std::pair<std::string, Type>> fixed{};
  std::optional<Effort> effort{};
  std::optional<Budget> budget{};
};

/// Throws UsageError for a type that is only read.
Choices parse_choices(const std::string& preset, const Options& options);

std::unique_ptr<Encoder> plan(const Choices& choices, const Checkpoint& source, const Recipe& recipe);

/// Keeps the codes of a model that may be compressed already, or throws if no block type can. `recipe` gives
/// only the type of what is dense.
std::unique_ptr<Encoder> plan_repacking(const Checkpoint& source, const Recipe& recipe);

}  // namespace bitfold::gguf
