#pragma once

#include "checkpoint/checkpoint.h"

namespace bitfold {

/// Where a job writes its checkpoint.
struct Destination {
  fs::path path;
  bool replace = false;

  /// Throws if it exists and may not be replaced. Cheap, so that it can come before a download.
  void require_vacant() const;
  /// Throws if writing here would touch `source`, or if the disk has no room for `bytes`.
  void require_usable(const Checkpoint& source, uint64_t bytes) const;
};

}  // namespace bitfold
