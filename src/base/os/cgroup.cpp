#include "base/os/cgroup.h"

#include <algorithm>
#include <fstream>
#include <string>

#include "base/arithmetic.h"

namespace bitfold {
namespace {

namespace fs = std::filesystem;

std::optional<size_t> quota_in(const fs::path& folder) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
    std::ifstream(folder / "cpu.cfs_quota_us") >> quota;
    std::ifstream(folder / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? std::optional(ceil_div(quota, period)) : std::nullopt;
}

std::optional<size_t> memory_in(const fs::path& folder) {
  size_t bytes = 0;
  if (!(std::ifstream(folder / "memory.max") >> bytes))
    std::ifstream(folder / "memory.limit_in_bytes") >> bytes;
  return bytes > 0 ? std::optional(bytes) : std::nullopt;
}

std::optional<size_t> tightest_limit(const fs::path& root, const std::string& controller,
                                     std::optional<size_t> (*limit_in)(const fs::path&)) {
  std::optional<size_t> tightest;
  std::ifstream groups(root / "proc/self/cgroup");
  // A line is "number:controllers:path". Version 2 names no controllers.
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool version_1 = ("," + controllers + ",").find("," + controller + ",") != std::string::npos;
    if (!version_1 && !controllers.empty()) continue;
    // A container mounts its own group at the top, where the rest of the path does not exist.
    fs::path folder = root / "sys/fs/cgroup" / (version_1 ? controller : "");
    for (const fs::path& name : fs::path(path)) {
      folder /= name.relative_path();
      if (const std::optional<size_t> limit = limit_in(folder)) {
        tightest = std::min(*limit, tightest.value_or(*limit));
      }
    }
  }
  return tightest;
}

}  // namespace

std::optional<size_t> cgroup_cores(const fs::path& root) { return tightest_limit(root, "cpu", quota_in); }
std::optional<size_t> cgroup_memory(const fs::path& root) {
  return tightest_limit(root, "memory", memory_in);
}

}  // namespace bitfold
