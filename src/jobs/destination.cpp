#include "jobs/destination.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"
#include "checkpoint/side_files.h"

namespace bitfold {
namespace {

fs::path resolved(const fs::path& path) {
  return (fs::weakly_canonical(fs::absolute(path)) / "").parent_path();
}

bool is_within(const fs::path& inner, const fs::path& outer) {
  const fs::path prefix = resolved(outer);
  return std::ranges::mismatch(prefix, resolved(inner)).in1 == prefix.end();
}

}  // namespace

void Destination::require_vacant() const {
  if (path.empty()) throw UsageError("OUT", "it is empty", "name a folder to create");
  if (!replace && fs::exists(path)) {
    throw Error(path.string(), "it already exists", "choose another name, or add --force to replace it");
  }
}

void Destination::require_usable(const Checkpoint& source) const {
  require_vacant();
  const auto holds = [&](const fs::path& inner) { return is_within(inner, path); };
  if (holds(source.path()) || is_within(path, source.path()) ||
      std::ranges::any_of(source.weight_files(), holds)) {
    throw Error(path.string(), "it overlaps the source, which is never written to",
                "choose a folder outside " + source.path().string());
  }
  if (holds(fs::current_path())) {
    throw Error(path.string(), "replacing it would delete the current folder", "name a new folder");
  }
}

void Destination::require_room(const Checkpoint& source, uint64_t weight_bytes) const {
  constexpr uint64_t kRoomForManifests = 1'000'000;
  const uint64_t bytes = weight_bytes + side_file_bytes(source) + kRoomForManifests;
  const uint64_t available = fs::space(resolved(path).parent_path()).available;
  if (available < bytes) {
    throw Error(
        path.string(),
        fmt::format("it needs {}, but its disk has {} free", format_bytes(bytes), format_bytes(available)),
        "free some space, or choose another disk");
  }
}

}  // namespace bitfold
