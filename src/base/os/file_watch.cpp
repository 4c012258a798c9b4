#include "base/os/file_watch.h"

#include <sys/stat.h>

namespace bitfold {

FileChanged::FileChanged(const fs::path& path)
    : Error(path.string(), "it changed while in use", "let whatever is writing it finish, then start again") {
}

FileWatch::Stamp::Stamp(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  identity = {status.st_dev, status.st_ino};
  size = status.st_size;
  modified = {status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

FileWatch::FileWatch(std::span<const fs::path> files) {
  for (const fs::path& file : files) files_.emplace_back(fs::absolute(file), Stamp(file));
}

void FileWatch::require_unchanged() const {
  for (const auto& [path, then] : files_) {
    if (const Stamp now(path); now.identity == then.identity && now != then) throw FileChanged(path);
  }
}

void FileWatch::require_in_place() const {
  for (const auto& [path, then] : files_) {
    if (Stamp(path) != then) throw FileChanged(path);
  }
}

}  // namespace bitfold
