#include "base/os/staging.h"

#include <cerrno>
#include <cstdio>

#include <fcntl.h>
#include <sys/stat.h>

#include "base/os/audience.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr const char* kDraftName = "draft";
constexpr const char* kDisplacedName = "displaced";

/// So that it has a parent and a name.
fs::path without_final_slash(const fs::path& target) {
  const fs::path path = fs::absolute(target);
  return path.has_filename() ? path : path.parent_path();
}

void move(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error(to, "replace", errno);
}

/// Also undoes a replacement that a dead writer left half done.
File lock_workshop(const fs::path& target) {
  std::error_code ignored;
  if (fs::is_other(fs::status(target, ignored))) {  // renaming over /dev/null would replace the device
    throw Error(target.string(), "it is a device or a pipe", "name an ordinary file or folder");
  }
  const auto held = Temporary::hold();
  const fs::path workshop = hidden_sibling(target, Staging::kPurpose);
  Staging::require_clearable(target);
  make_private_folder(workshop);
  File lock(workshop, File::Mode::Folder);
  // A lock on a folder that its last writer has just removed would keep nobody out.
  if (!lock.try_lock() || !lock.is_still_at_its_path()) {
    throw Error(target.string(), "another bitfold is writing it",
                "wait for that one, or choose another name");
  }
  const fs::path displaced = workshop / kDisplacedName;
  if (fs::exists(displaced) && !fs::exists(target)) move(displaced, target);
  return lock;
}

void sync_tree(const fs::path& root) {
  if (fs::is_directory(root)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) sync_tree(entry.path());
  }
  File(root, File::Mode::Read).sync();
}

/// rename() replaces only a file. A folder is swapped with the old one, or takes two steps where the file
/// system cannot swap.
void put_in_place(const fs::path& draft, const fs::path& target) {
  const auto held = Temporary::hold();
  if (!fs::is_directory(draft) || !fs::exists(target)) return move(draft, target);
  if (renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) return;
  const fs::path displaced = draft.parent_path() / kDisplacedName;
  move(target, displaced);
  try {
    move(draft, target);
  } catch (const Error&) {
    move(displaced, target);
    throw;
  }
}

}  // namespace

fs::path hidden_sibling(const fs::path& target, std::string_view purpose) {
  const fs::path path = without_final_slash(target);
  return path.parent_path() / ("." + path.filename().string() + "." + std::string(purpose));
}

void Staging::require_clearable(const fs::path& target) {
  const fs::path workshop = hidden_sibling(target, kPurpose);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(workshop, absent)) {
    if (entry.path().filename() == kDraftName || entry.path().filename() == kDisplacedName) continue;
    throw Error(workshop.string(), "bitfold would work in this folder, but it holds files of yours",
                "rename it, or choose another name for the output");
  }
}

Staging::Staging(const fs::path& target)
    : target_(without_final_slash(target)),
      lock_(lock_workshop(target_)),
      workshop_(lock_.path()),
      draft_(lock_.path() / kDraftName) {
  fs::remove_all(lock_.path() / kDisplacedName);
  fs::remove_all(draft_);
}

void Staging::commit() {
  sync_tree(draft_);
  put_in_place(draft_, target_);
  File(target_.parent_path(), File::Mode::Read).sync();
}

}  // namespace bitfold
