#pragma once

#include <span>
#include <vector>

#include "base/os/file.h"
#include "bitfold/error.h"

namespace bitfold {

/// A file changed while it was in use, so what was read from it may be a mix of two.
class FileChanged : public Error {
 public:
  explicit FileChanged(const fs::path& path);
};

/// Notices changes to files from now on. Ask after reading them, and before using what was read.
class FileWatch {
 public:
  explicit FileWatch(std::span<const fs::path> files);

  /// For files that are mapped. One that was moved, replaced or deleted lives on as it was, and passes.
  void require_unchanged() const;
  /// For files that may be opened again: each must also still be the one at its path.
  void require_in_place() const;

 private:
  struct Stamp {
    explicit Stamp(const fs::path& path);
    bool operator==(const Stamp&) const = default;

    /// The device and the inode. Zeros for a missing file, and for a pipe, which changes as it is read.
    std::pair<uint64_t, uint64_t> identity{};
    int64_t size = 0;
    std::pair<int64_t, int64_t> modified{};
  };

  std::vector<std::pair<fs::path, Stamp>> files_;
};

}  // namespace bitfold
