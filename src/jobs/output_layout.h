#pragma once

#include <string>
#include <vector>

#include "formats/encoder.h"

namespace bitfold {

/// The files that a plan leads to.
struct OutputLayout {
  /// With `headers_only`, no tensor's data is read.
  OutputLayout(const Checkpoint& source, const Plan& plan, bool headers_only);

  /// The source's tensors that pass through uncompressed.
  std::vector<const Tensor*> kept;
  std::string stem;
  std::vector<Shard> shards;
};

}  // namespace bitfold
