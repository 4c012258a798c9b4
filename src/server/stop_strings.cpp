#include "server/stop_strings.h"

#include <algorithm>
#include <utility>

#include "base/strings.h"

namespace bitfold::server {

std::string StopStrings::push(std::string_view piece) { return add(piece, true); }

std::string StopStrings::push_unseen(std::string_view spelling) {
  const auto holds_it = [&](const std::string& stop) { return contains(stop, spelling); };
  return std::ranges::any_of(stops_, holds_it) ? add(spelling, false) : "";
}

std::string StopStrings::add(std::string_view piece, bool is_seen) {
  if (found_) return {};
  held_ += piece;
  is_seen_.resize(held_.size(), is_seen);

  std::pair first_match{held_.npos, held_.npos};  // its end, then its start
  for (const std::string& stop : stops_) {
    const size_t start = held_.find(stop);
    if (start != held_.npos) first_match = std::min(first_match, {start + stop.size(), start});
  }
  found_ = first_match.second != held_.npos;
  if (found_) return release(first_match.second);

  const auto may_start_at = [&](size_t offset) {
    const std::string_view tail = std::string_view(held_).substr(offset);
    return std::ranges::any_of(stops_, [&](const std::string& stop) { return stop.starts_with(tail); });
  };
  size_t sure = 0;
  while (sure < held_.size() && !may_start_at(sure)) ++sure;
  return release(sure);
}

std::string StopStrings::release(size_t count) {
  std::string text;
  for (size_t i = 0; i < count; ++i) {
    if (is_seen_[i]) text += held_[i];
  }
  held_.erase(0, count);
  is_seen_.erase(is_seen_.begin(), is_seen_.begin() + static_cast<ptrdiff_t>(count));
  return text;
}

}  // namespace bitfold::server
