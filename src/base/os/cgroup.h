#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>

namespace bitfold {

/// The tightest quota, in whole cores, of this process's cgroup and those above it, in either version of
/// cgroups. `root` is where "proc" and "sys" are.
std::optional<size_t> cgroup_cores(const std::filesystem::path& root);
/// The same for memory, in bytes.
std::optional<size_t> cgroup_memory(const std::filesystem::path& root);

}  // namespace bitfold
