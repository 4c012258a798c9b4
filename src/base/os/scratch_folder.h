#pragma once

#include "base/os/temporary.h"

namespace bitfold {

/// A private folder for large temporary files, removed with this object. It is locked meanwhile, so the next
/// one can tell what a killed process left behind, and remove that too.
///
/// It is in $TMPDIR, or else in /var/tmp, since /tmp is often held in memory.
class ScratchFolder {
 public:
  ScratchFolder();

  fs::path operator/(const fs::path& name) const { return lock_.path() / name; }

 private:
  File lock_;
  Temporary folder_;
};

}  // namespace bitfold
