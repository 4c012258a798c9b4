#include "server/stop_strings.h"

#include <algorithm>
#include <utility>

namespace bitfold::server {

std::string StopStrings::push(std::string_view piece) {
  if (found_) return {};
  std::string text = std::exchange(held_, {}).append(piece);

  std::pair first_match{text.npos, text.npos};  // its end, then its start
  for (const std::string& stop : stops_) {
    const size_t start = text.find(stop);
    if (start != text.npos) first_match = std::min(first_match, {start + stop.size(), start});
  }
  found_ = first_match.second != text.npos;
  if (found_) return text.erase(first_match.second);

  const auto may_start_at = [&](size_t offset) {
    const std::string_view tail = std::string_view(text).substr(offset);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  size_t sure = 0;
  while (sure < text.size() && !may_start_at(sure)) ++sure;
  held_ = text.substr(sure);
  return text.erase(sure);
}

}  // namespace bitfold::server
