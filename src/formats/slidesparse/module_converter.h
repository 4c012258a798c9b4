#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"
#include "formats/slidesparse/manifest.h"
#include "formats/slidesparse/slid_rows.h"

namespace bitfold::slidesparse {

/// The weight, then any lanes, then any scale that a float source would be given.
std::vector<TensorSpec> output_tensors(const Settings& settings, const Layer& layer);

/// One module's conversion.
struct Conversion {
  const Settings& settings;
  const Module& module;
  /// Null for a plain dense source.
  const ScaledRows* quantized;
  /// For `--mode random`.
  uint64_t seed;
};

struct ConversionOutcome {
  /// The share of groups with two zeros or more.
  double sparse_share;
  std::vector<std::string> notes;
};

/// Rounds, prunes, slides and writes the module, a chunk of rows at a time.
ConversionOutcome convert_module(const Conversion& conversion, const EncodeContext& context);

}  // namespace bitfold::slidesparse
