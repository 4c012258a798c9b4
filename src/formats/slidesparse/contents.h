#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/slidesparse/manifest.h"
#include "formats/slidesparse/stored_matrix.h"

namespace bitfold::slidesparse {

constexpr std::string_view kMethod = "slidesparse";

/// A checkpoint that this folder reads: SlideSparse, or one of its quantized sources, which are BitNet and
/// 8-bit compressed-tensors.
struct Contents {
  Description description;
  /// One for each of the description's modules.
  std::vector<StoredMatrix> matrices;
  std::map<std::string, size_t> index_by_name;
  /// The modules that SlideSparse converted. Any others are as its source had them.
  std::set<std::string> converted;
  /// Whether the inputs of 8-bit and ternary weights are rounded to 8 bits, token by token.
  bool rounds_inputs = true;
  /// The conversion that gives a checkpoint of this kind.
  Settings settings;
  std::optional<JsonView> report;

  const StoredMatrix* find(const std::string& module) const;
};

/// Nothing if the checkpoint is none of the three. Reads headers only.
std::optional<Contents> read_contents(const Checkpoint& checkpoint);

}  // namespace bitfold::slidesparse
