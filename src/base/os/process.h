// What the system says of this process and its machine.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace bitfold {

/// The cores that this process may use: its affinity mask, capped by its cgroup's CPU quota.
size_t available_cores();
/// The processor's features as the kernel lists them, which on Arm is the only way to learn them.
uint64_t hardware_capabilities();
/// Empty where the system does not say.
std::string processor_name();
uint64_t peak_resident_bytes();
/// The machine's memory, capped by its cgroup's limit.
uint64_t usable_memory_bytes();

/// From the user database. An empty name stands for this process's user.
std::optional<std::string> home_folder_of(const std::string& user);

}  // namespace bitfold
