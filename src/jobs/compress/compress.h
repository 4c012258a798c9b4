#pragma once

#include "base/communicator.h"
#include "base/progress.h"
#include "formats/format.h"
#include "jobs/compress/calibration_text.h"
#include "jobs/inspect.h"
#include "jobs/output/destination.h"

namespace bitfold {

class SavedStatistics;

struct CompressRequest {
  fs::path source;
  Destination destination;
  Method method;
  Recipe recipe;
  CalibrationRequest calibration;
  /// If set, it stands in for a calibration of this request's own.
  const SavedStatistics* statistics = nullptr;
  /// Read headers only, and write nothing.
  bool dry_run = false;
  /// Statistics from torch, for a model that bitfold need not run.
  std::optional<fs::path> statistics_file{};
};

struct CompressResult {
  Summary summary;
  uint64_t source_bytes = 0;
  double seconds = 0;
  Loading loading{};
  /// Measured if an effort was spent.
  std::optional<Quality> quality{};
};

/// Plans from headers alone. Throws for a quantized source that the method does not take.
std::unique_ptr<Encoder> make_encoder(const Checkpoint& source, const Method& method, const Recipe& recipe);

/// Streams the source through the method's encoder. The destination appears only when it is whole.
///
/// A slow method resumes where an identical request stopped, and shares its modules among `ranks`, each of
/// whose processes makes the same call.
CompressResult compress(const CompressRequest& request, Runtime& runtime, Reporter& reporter,
                        Communicator& ranks = Communicator::alone());

}  // namespace bitfold
