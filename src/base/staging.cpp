#include "base/staging.h"

#include <cerrno>
#include <cstdio>

#include <fcntl.h>
#include <sys/stat.h>

#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr const char* kDisplacedName = "displaced";

/// Absolute, with links followed and no trailing slash, so that it has a parent and a name.
fs::path resolve(const fs::path& target) {
  std::error_code error;
  const fs::path path = fs::weakly_canonical(fs::absolute(target), error);
  if (error) throw_file_error(target, "reach", error.value());
  return path.has_filename() ? path : path.parent_path();
}

bool is_still_at_its_path(const File& file) {
  struct stat opened{};
  struct stat named{};
  return fstat(file.descriptor(), &opened) == 0 && stat(file.path().c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino;
}

File lock_workshop(const fs::path& workshop, const fs::path& target) {
  std::error_code error;
  if (fs::is_other(fs::status(target, error))) {  // renaming over /dev/null would replace the device
    throw Error(target.string(), "it is a device or a pipe", "name an ordinary file or folder");
  }
  fs::create_directories(workshop, error);
  if (error) throw_file_error(target, "create", error.value());
  File lock(workshop, O_RDONLY | O_DIRECTORY);
  // A lock on a folder that its last writer has just removed would keep nobody out.
  if (!lock.try_lock() || !is_still_at_its_path(lock)) {
    throw Error(target.string(), "another bitfold is writing it",
                "wait for that one, or choose another name");
  }
  return lock;
}

void sync_tree(const fs::path& root) {
  if (fs::is_directory(root)) {
    for (const fs::directory_entry& entry : fs::directory_iterator(root)) sync_tree(entry.path());
  }
  File(root, O_RDONLY).sync();
}

void move(const fs::path& from, const fs::path& to) {
  if (std::rename(from.c_str(), to.c_str()) != 0) throw_file_error(to, "replace", errno);
}

}  // namespace

fs::path hidden_sibling(const fs::path& target, std::string_view purpose) {
  const fs::path path = resolve(target);
  return path.parent_path() / ("." + path.filename().string() + "." + std::string(purpose));
}

Staging::Staging(const fs::path& target)
    : target_(resolve(target)),
      workshop_(hidden_sibling(target_, "partial")),
      draft_(workshop_ / "draft"),
      lock_(lock_workshop(workshop_, target_)) {
  const fs::path displaced = workshop_ / kDisplacedName;
  if (fs::exists(displaced) && !fs::exists(target_)) move(displaced, target_);
  fs::remove_all(displaced);
  fs::remove_all(draft_);
}

Staging::~Staging() {
  std::error_code ignored;
  if (!fs::exists(target_, ignored)) fs::rename(workshop_ / kDisplacedName, target_, ignored);
  fs::remove_all(workshop_, ignored);
}

void Staging::commit() {
  sync_tree(draft_);
  // rename() replaces only a file. A folder is swapped with the old one, or takes two steps where the file
  // system cannot swap; a crash between those two is undone by the constructor.
  const bool swap = fs::is_directory(draft_) && fs::exists(target_);
  if (!swap) {
    move(draft_, target_);
  } else if (renameat2(AT_FDCWD, draft_.c_str(), AT_FDCWD, target_.c_str(), RENAME_EXCHANGE) != 0) {
    move(target_, workshop_ / kDisplacedName);
    move(draft_, target_);
  }
  File(target_.parent_path(), O_RDONLY).sync();
}

}  // namespace bitfold
