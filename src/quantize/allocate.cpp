#include "quantize/allocate.h"

#include <algorithm>
#include <queue>

namespace bitfold {
namespace {

struct Upgrade {
  double gain_per_byte;
  size_t claim;
  size_t from;
  size_t to;

  auto operator<=>(const Upgrade&) const = default;
};

}  // namespace

// From the smallest widths, it always takes the step that gains the most for its bytes and still fits.
std::vector<size_t> allocate_widths(std::span<const std::vector<Width>> claims, uint64_t bytes) {
  std::vector<size_t> chosen(claims.size());
  std::priority_queue<Upgrade> upgrades;
  uint64_t used = 0;
  const auto choose = [&](size_t claim, size_t index) {
    const std::span<const Width> widths = claims[claim];
    chosen[claim] = index;
    used += widths[index].bytes;
    for (size_t to = 0; to < widths.size(); ++to) {
      if (widths[to].bytes <= widths[index].bytes || widths[to].distortion >= widths[index].distortion)
        continue;
      const double gain = widths[index].distortion - widths[to].distortion;
      upgrades.push({gain / static_cast<double>(widths[to].bytes - widths[index].bytes), claim, index, to});
    }
  };

  for (size_t claim = 0; claim < claims.size(); ++claim) {
    const std::span<const Width> widths = claims[claim];
    choose(claim, std::ranges::min_element(widths, {}, [](const Width& width) {
                    return std::pair(width.bytes, width.distortion);
                  }) - widths.begin());
  }
  while (!upgrades.empty()) {
    const auto [gain, claim, from, to] = upgrades.top();
    upgrades.pop();
    const std::span<const Width> widths = claims[claim];
    if (chosen[claim] != from || used - widths[from].bytes + widths[to].bytes > bytes) continue;
    used -= widths[from].bytes;
    choose(claim, to);
  }
  return chosen;
}

}  // namespace bitfold
