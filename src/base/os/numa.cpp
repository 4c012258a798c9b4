#include "base/os/numa.h"

#include <algorithm>

#include <fmt/core.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/strings.h"

namespace bitfold {

std::vector<size_t> nodes_spanned(const std::filesystem::path& root, std::span<const size_t> cores,
                                  size_t threads) {
  constexpr std::string_view kPrefix = "node";
  std::vector<size_t> nodes;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(root / "sys/devices/system/node", ignored)) {
    const std::string name = entry.path().filename();
    const std::optional<int64_t> node =
        name.starts_with(kPrefix) ? parse_integer(name.substr(kPrefix.size())) : std::nullopt;
    if (!node) continue;
    const auto own = static_cast<size_t>(std::ranges::count_if(
        cores, [&](size_t core) { return exists(entry.path() / fmt::format("cpu{}", core), ignored); }));
    if (own >= std::min(threads, cores.size())) return {};
    if (own > 0) nodes.push_back(*node);
  }
  std::ranges::sort(nodes);
  return nodes;
}

void interleave(std::span<std::byte> pages, std::span<const size_t> nodes) {
  int policy = MPOL_DEFAULT;
  if (nodes.empty() || syscall(SYS_get_mempolicy, &policy, nullptr, 0, nullptr, 0) != 0 ||
      policy != MPOL_DEFAULT)
    return;
  std::vector<uint64_t> mask(std::ranges::max(nodes) / 64 + 1);
  for (const size_t node : nodes) mask[node / 64] |= uint64_t{1} << node % 64;
  syscall(SYS_mbind, pages.data(), pages.size(), MPOL_INTERLEAVE, mask.data(), 64 * mask.size() + 1, 0);
}

}  // namespace bitfold
