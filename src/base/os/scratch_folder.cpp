#include "base/os/scratch_folder.h"

#include <cstdlib>

#include <fcntl.h>
#include <unistd.h>

#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kPrefix = "bitfold-scratch-";
/// It is made once the lock is held, so a folder that is only being set up is never taken for a leftover.
constexpr const char* kMarker = "locked";

fs::path scratch_root() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != 0) return chosen;
  return access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
}

void remove_if_abandoned(const fs::path& folder) {
  std::error_code ignored;
  if (!folder.filename().string().starts_with(kPrefix) || !fs::exists(folder / kMarker, ignored)) return;
  try {
    const File lock(folder, File::Mode::Folder);
    if (lock.try_lock()) fs::remove_all(folder, ignored);
  } catch (const Error&) {
    return;  // another user's, or just removed by its owner
  }
}

fs::path make_folder() {
  const fs::path root = scratch_root();
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, ignored)) {
    remove_if_abandoned(entry.path());
  }
  std::string pattern = (root / kPrefix).string() + "XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    throw Error(root.string(), "cannot make a folder for temporary files in it", "set TMPDIR to another");
  }
  return pattern;
}

}  // namespace

ScratchFolder::ScratchFolder() : lock_(make_folder(), File::Mode::Folder), folder_(lock_.path()) {
  if (lock_.try_lock()) const File marker(*this / kMarker, File::Mode::Write);
}

}  // namespace bitfold
