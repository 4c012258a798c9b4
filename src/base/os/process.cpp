#include "base/os/process.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include <pwd.h>
#include <sched.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "base/os/cgroup.h"
#include "base/strings.h"

namespace bitfold {

size_t available_cores() {
  cpu_set_t allowed;
  const size_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : std::thread::hardware_concurrency();
  return std::max<size_t>(1, std::min(cores, cgroup_cores("/").value_or(cores)));
}

uint64_t hardware_capabilities() { return getauxval(AT_HWCAP); }

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "";
}

// Not getrusage, whose peak is inherited from the process that started this one.
uint64_t usable_memory_bytes() {
  const auto installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(installed, cgroup_memory("/").value_or(installed));
}

uint64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  uint64_t kibibytes = 0;
  for (std::string word; status >> word && word != "VmHWM:";) {
  }
  status >> kibibytes;
  return kibibytes * 1024;
}

std::optional<std::string> home_folder_of(const std::string& user) {
  const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
  return entry != nullptr ? std::optional<std::string>(entry->pw_dir) : std::nullopt;
}

}  // namespace bitfold
