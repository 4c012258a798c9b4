#pragma once

#include <span>

#include "base/os/file.h"

namespace bitfold {

/// Where a user wants a file or folder written. Every command goes through this: the name is resolved once,
/// so the path that is checked is the path that is written.
class Destination {
 public:
  Destination() = default;
  Destination(const fs::path& name, bool force = false);

  /// As the user spelled it, for messages.
  const std::string& name() const { return name_; }
  /// Absolute, with no link, dot or final slash in it.
  const fs::path& path() const { return path_; }
  bool exists() const;

  /// Throws if it exists, unless it is forced. Cheap, so that it can come before a download.
  void require_vacant() const;
  /// Throws if writing here would replace one of `inputs`, or if nothing can be written here.
  void require_writable(std::span<const fs::path> inputs) const;
  /// Throws unless the disk has room. What a killed run left counts as free.
  void require_room(uint64_t bytes) const;

  [[noreturn]] void fail(std::string_view cause, std::string_view fix) const;

 private:
  /// The nearest folder above it that exists.
  fs::path existing_ancestor() const;

  std::string name_;
  fs::path path_;
  bool force_ = false;
};

}  // namespace bitfold
