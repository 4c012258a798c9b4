#pragma once

#include <optional>
#include <vector>

#include "backends/runtime.h"
#include "base/dtype.h"
#include "base/progress.h"
#include "jobs/output/destination.h"

namespace bitfold {

struct ExportResult {
  /// Of the weights that were decoded, or else of most.
  DType dtype;
  uint64_t size_bytes;
  std::vector<std::string> notes;
};

/// Writes a plain dense checkpoint. With `dtype`, every float tensor takes it. Without, each keeps its own,
/// and decoded weights take the model's.
ExportResult export_dense(const fs::path& model, const Destination& destination, std::optional<DType> dtype,
                          Runtime& runtime, Reporter& reporter);

}  // namespace bitfold
