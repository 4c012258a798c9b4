#pragma once

#include "base/os/temporary.h"

namespace bitfold {

/// ".<name>.<purpose>" in the folder that holds `target`.
fs::path hidden_sibling(const fs::path& target, std::string_view purpose);

/// Lets a file or folder appear under its name only when it is whole.
///
/// The work happens in a hidden, private, locked folder beside the target. A second writer is refused while
/// the lock is held; the leftovers of one that died are cleared. What was at the target survives until
/// `commit`, which replaces it unasked: a path that a user named goes through jobs/output/destination.h.
class Staging {
 public:
  static constexpr std::string_view kPurpose = "partial";

  /// Throws if the hidden folder is there, and holds more than a dead writer can have left.
  static void require_clearable(const fs::path& target);

  explicit Staging(const fs::path& target);

  /// Where to create the file or folder. Nothing is there yet.
  const fs::path& path() const { return draft_; }

  /// Flushes the draft to disk and puts it in the target's place in one step.
  void commit();

 private:
  fs::path target_;
  File lock_;
  Temporary workshop_;
  fs::path draft_;
};

}  // namespace bitfold
