#include "base/os/process.h"

#include <algorithm>
#include <fstream>
#include <thread>

#include <pwd.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/os/cgroup.h"
#include "base/strings.h"

namespace bitfold {

std::vector<size_t> allowed_cores() {
  cpu_set_t allowed;
  const bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
  std::vector<size_t> cores;
  for (size_t core = 0; core < (is_known ? CPU_SETSIZE : std::thread::hardware_concurrency()); ++core) {
    if (!is_known || CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

size_t available_cores() {
  const size_t cores = allowed_cores().size();
  return std::max<size_t>(1, std::min(cores, cgroup_cores("/").value_or(cores)));
}

std::array<uint64_t, 2> hardware_capabilities() { return {getauxval(AT_HWCAP), getauxval(AT_HWCAP2)}; }

bool enable_tile_registers() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::string processor_name() {
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (line.starts_with("model name")) return std::string(trim(line.substr(line.find(':') + 1)));
  }
  return "";
}

uint64_t usable_memory_bytes() {
  const auto installed = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return std::min(installed, cgroup_memory("/").value_or(installed));
}

// Not getrusage, whose peak is inherited from the process that started this one.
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
