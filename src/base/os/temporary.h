#pragma once

#include <mutex>

#include "base/os/file.h"

namespace bitfold {

/// Removes a file or folder when it goes out of scope, or when the program is told to stop.
class Temporary {
 public:
  explicit Temporary(fs::path path);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const fs::path& path() const { return path_; }

  /// Keeps `abandon_all` waiting, through a step that must not be cut short.
  [[nodiscard]] static std::unique_lock<std::mutex> hold();

  /// For a program that is about to end: removes them all, whatever its other threads are doing. A thread
  /// that then makes, holds or drops one waits for ever, so nothing half removed is put to use.
  static void abandon_all();

 private:
  fs::path path_;
};

}  // namespace bitfold
