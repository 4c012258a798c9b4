#pragma once

#include <optional>
#include <vector>

#include "base/os/file_watch.h"
#include "base/os/staging.h"
#include "base/progress.h"
#include "containers/side_files/side_files.h"
#include "jobs/output/destination.h"

namespace bitfold {

/// A checkpoint that a job makes from another. It gets the source's side files and checksums of its own, is
/// no more readable than the source, and appears only when whole. It borrows `source`.
class OutputFolder {
 public:
  /// What the job reads beside the source.
  struct Inputs {
    std::optional<fs::path> calibration;
    std::optional<fs::path> manifest;

    std::vector<fs::path> paths() const;
  };

  /// Writes nothing.
  OutputFolder(Destination destination, const Checkpoint& source, Inputs inputs);

  const SideFiles& side_files() const { return side_files_; }

  /// Throws unless the folder may be written, and its disk has room for the side files and `bytes` more.
  /// Forcing replaces only an empty folder, or a checkpoint with nothing of the user's in it.
  void require_usable(uint64_t bytes) const;
  /// Throws if the source has changed since this was made.
  void require_same_source() const { watch_.require_in_place(); }

  /// Locks the destination, and returns a folder that holds the side files, for the job to fill.
  const fs::path& begin();
  void commit(Reporter& reporter);

 private:
  void require_replaceable() const;
  void set_permissions() const;

  Destination destination_;
  const Checkpoint& source_;
  Inputs inputs_;
  SideFiles side_files_;
  FileWatch watch_;
  std::optional<Staging> staging_;
};

}  // namespace bitfold
