// `--rounding gptq`: error feedback onto a format's own grid, so the bytes keep their meaning.
#pragma once

#include "base/options.h"
#include "formats/effort.h"

namespace bitfold {

enum class Rounding { Nearest, Gptq };

/// Every format that has the option shares it.
inline OptionSpec rounding_option() {
  return {"--rounding", "NAME", "nearest (default), or gptq, which calibrates; for quanto and orbitquant"};
}

inline Rounding parse_rounding(const Options& options) {
  if (const std::optional<Effort> effort = parse_effort(options)) {
    if (options.has("--rounding"))
      options.fail("--rounding", "--effort chooses the rounding", "give one of them");
    return effort == Effort::None ? Rounding::Nearest : Rounding::Gptq;
  }
  return options.choice("--rounding", {"nearest", "gptq"}) == "gptq" ? Rounding::Gptq : Rounding::Nearest;
}

}  // namespace bitfold
