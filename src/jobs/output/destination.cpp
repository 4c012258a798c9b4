#include "jobs/output/destination.h"

#include <cerrno>
#include <climits>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/os/staging.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

/// Links are followed only as far as a path exists, so dropping "absent/.." can uncover more of them.
fs::path resolved(const fs::path& name) {
  std::error_code error;
  fs::path path = fs::weakly_canonical(fs::absolute(name), error);
  if (!error) path = fs::weakly_canonical(path, error);
  if (error) throw_file_error(name, "reach", error.value());
  return path.has_filename() ? path : path.parent_path();
}

uint64_t bytes_below(const fs::path& folder) {
  uint64_t bytes = 0;
  std::error_code ignored;
  for (fs::recursive_directory_iterator entry(folder, ignored), end; entry != end; entry.increment(ignored)) {
    if (const uint64_t size = entry->file_size(ignored); !ignored) bytes += size;
  }
  return bytes;
}

}  // namespace

Destination::Destination(const fs::path& name, bool force) : name_(name), force_(force) {
  if (name.empty()) throw UsageError("the output's name", "it is empty", "name what to create");
  path_ = resolved(name);
  if (hidden_sibling(path_, Staging::kPurpose).filename().string().size() > NAME_MAX) {
    fail("its name is too long", "choose a shorter one");
  }
}

bool Destination::exists() const { return fs::exists(fs::symlink_status(path_)); }

void Destination::require_vacant() const {
  if (!force_ && exists()) fail("it already exists", "choose another name, or add --force to replace it");
}

void Destination::require_writable(std::span<const fs::path> inputs) const {
  for (const fs::path& input : inputs) {
    std::error_code ignored;
    if (!fs::is_regular_file(input, ignored)) continue;
    // The second test is for an input that is a link, whose own place counts too.
    if (is_within(resolved(input), path_) || is_within(resolved(fs::absolute(input).parent_path()), path_) ||
        is_within(resolved(input), hidden_sibling(path_, Staging::kPurpose)) ||
        fs::equivalent(input, path_, ignored)) {
      fail(fmt::format("writing it would replace {}, which is an input", input.string()),
           "choose another name");
    }
  }
  Staging::require_clearable(path_);
  if (fs::is_symlink(path_)) fail("it is a link to nothing", "remove the link, or choose another name");
  if (fs::is_other(path_)) fail("it is a device or a pipe", "name an ordinary file or folder");
  if (!fs::is_directory(existing_ancestor())) throw_file_error(name_, "create", ENOTDIR);
  require_write_access(existing_ancestor(), name_, "create");
  if (exists()) require_write_access(path_, name_, "replace");
}

void Destination::require_room(uint64_t bytes) const {
  const uint64_t available =
      fs::space(existing_ancestor()).available + bytes_below(hidden_sibling(path_, Staging::kPurpose));
  if (available >= bytes) return;
  fail(fmt::format("it needs {}, but its disk has {} free", format_bytes(bytes), format_bytes(available)),
       "free some space, or choose another disk");
}

void Destination::fail(std::string_view cause, std::string_view fix) const { throw Error(name_, cause, fix); }

fs::path Destination::existing_ancestor() const {
  fs::path folder = path_.parent_path();
  while (!fs::exists(fs::symlink_status(folder))) folder = folder.parent_path();
  return folder;
}

}  // namespace bitfold
