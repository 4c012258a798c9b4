#pragma once

#include "checkpoint/checkpoint.h"

namespace bitfold {

/// Where a job writes its checkpoint.
struct Destination {
  fs::path path;
  bool replace = false;

  /// Throws if it exists and may not be replaced. Cheap, so that it can come before a download.
  void require_vacant() const;
  /// Throws if writing here would touch `source`.
  void require_usable(const Checkpoint& source) const;
  /// Throws unless the disk has room for these weights, the source's side files and a manifest. Call it once
  /// the Staging exists, which clears what a killed run left.
  void require_room(const Checkpoint& source, uint64_t weight_bytes) const;
};

}  // namespace bitfold
