#pragma once

#include <optional>

#include "base/os/file.h"

namespace bitfold {

/// Who, beside the owner, may read something. It starts as everyone, and only narrows.
class Audience {
 public:
  /// Keeps those who may read this file, or enter this folder. A path with nothing at it changes nothing.
  Audience& narrow_to(const fs::path& path);

  /// Takes from a file or folder the permissions of all who are not in the audience.
  void restrict(const fs::path& path) const;

 private:
  bool everyone_ = true;
  /// If not everyone: the one group that is left, if any.
  std::optional<uint32_t> group_;
};

/// Gives `to` the mode, the group and the access list of `from`.
void copy_permissions(const fs::path& from, const fs::path& to);

/// Makes a folder that only its owner can enter, unless it is there already, and any that lead to it.
void make_private_folder(const fs::path& path);

}  // namespace bitfold
