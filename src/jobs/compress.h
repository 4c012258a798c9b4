#pragma once

#include "base/progress.h"
#include "formats/format.h"
#include "jobs/destination.h"
#include "jobs/inspect.h"

namespace bitfold {

struct CompressRequest {
  fs::path source;
  Destination destination;
  const Format* format = nullptr;
  Recipe recipe;
  /// Read headers only, and write nothing.
  bool dry_run = false;
};

struct CompressResult {
  Summary summary;
  uint64_t source_bytes = 0;
  double seconds = 0;
};

/// Streams the source through the method's encoder. The destination appears only when it is whole.
CompressResult compress(const CompressRequest& request, Runtime& runtime, Reporter& reporter);

}  // namespace bitfold
