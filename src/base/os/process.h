// What the system says of this process and its machine.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace bitfold {

/// The numbers of those in this process's affinity mask.
std::vector<size_t> allowed_cores();
/// How many of them it may use, capped by its cgroup's CPU quota.
size_t available_cores();
/// The processor's features as the kernel lists them, which on Arm is the only way to learn them.
std::array<uint64_t, 2> hardware_capabilities();
/// Asks the kernel to save AMX's registers for every thread of this process. False if it will not.
bool enable_tile_registers();
/// Empty where the system does not say.
std::string processor_name();
uint64_t peak_resident_bytes();
/// The machine's memory, capped by its cgroup's limit.
uint64_t usable_memory_bytes();

/// From the user database. An empty name stands for this process's user.
std::optional<std::string> home_folder_of(const std::string& user);

}  // namespace bitfold
