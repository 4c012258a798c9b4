#pragma once

#include <optional>

#include "base/progress.h"
#include "jobs/destination.h"
#include "kernels/runtime.h"

namespace bitfold {

struct ExportResult {
  DType dtype;
  uint64_t size_bytes;
};

/// Writes a plain dense checkpoint. Every float tensor takes `dtype`, which defaults to the model's own.
ExportResult export_dense(const fs::path& model, const Destination& destination, std::optional<DType> dtype,
                          Runtime& runtime, Reporter& reporter);

}  // namespace bitfold
