#include "base/os/audience.h"

#include <cerrno>

#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

namespace bitfold {
namespace {

constexpr const char* kAccessList = "system.posix_acl_access";

/// Empty if it has none. With one, the mode's group bits bound the list and say nothing of the group.
std::string access_list(const fs::path& path) {
  std::string list(XATTR_SIZE_MAX, 0);
  list.resize(std::max<ssize_t>(0, getxattr(path.c_str(), kAccessList, list.data(), list.size())));
  return list;
}

struct stat status_of(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) throw_file_error(path, "examine", errno);
  return status;
}

/// Some file systems, as on memory sticks and Windows shares, keep no modes and refuse to change them.
void set_mode(const fs::path& path, mode_t mode) {
  if (chmod(path.c_str(), mode & ALLPERMS) != 0 && errno != EPERM && errno != ENOTSUP) {
    throw_file_error(path, "protect", errno);
  }
}

}  // namespace

Audience& Audience::narrow_to(const fs::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return *this;
  const bool is_folder = S_ISDIR(status.st_mode);
  if ((status.st_mode & (is_folder ? S_IXOTH : S_IROTH)) != 0) return *this;
  const bool group_may = (status.st_mode & (is_folder ? S_IXGRP : S_IRGRP)) != 0 && access_list(path).empty();
  const bool keeps_group = group_may && (everyone_ || group_ == status.st_gid);
  group_ = keeps_group ? std::optional(status.st_gid) : std::nullopt;
  everyone_ = false;
  return *this;
}

void Audience::restrict(const fs::path& path) const {
  if (everyone_) return;
  const struct stat status = status_of(path);
  const bool keeps_group = group_ == status.st_gid && access_list(path).empty();
  set_mode(path, status.st_mode & ~(S_IRWXO | (keeps_group ? 0 : S_IRWXG)));
}

void copy_permissions(const fs::path& from, const fs::path& to) {
  const struct stat status = status_of(from);
  const std::string list = access_list(from);
  const bool same_people =
      chown(to.c_str(), static_cast<uid_t>(-1), status.st_gid) == 0 &&
      (list.empty() || setxattr(to.c_str(), kAccessList, list.data(), list.size(), 0) == 0);
  set_mode(to, status.st_mode & ~(same_people ? 0 : S_IRWXG));
}

void make_private_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error) throw_file_error(path.parent_path(), "create", error.value());
  if (mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) {
    throw_file_error(path.parent_path(), "write in", errno);
  }
}

}  // namespace bitfold
