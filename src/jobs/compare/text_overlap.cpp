#include "jobs/compare/text_overlap.h"

#include <algorithm>
#include <string>
#include <unordered_set>

namespace bitfold {
namespace {

constexpr size_t kTellingRun = 32;

std::u32string text_of(std::span<const Window> windows, size_t prefix) {
  std::u32string text;
  for (const Window& window : windows) {
    text.append(window.begin() + static_cast<ptrdiff_t>(std::min(prefix, window.size())), window.end());
  }
  return text;
}

/// Every run of `length` tokens in a text, which it borrows.
class Runs {
 public:
  Runs(std::u32string_view text, size_t length) : length_(length) {
    for (size_t i = 0; i + length <= text.size(); ++i) runs_.insert(text.substr(i, length));
  }

  bool hold_most_of(std::u32string_view text) const {
    if (text.size() < length_) return false;
    const size_t count = text.size() - length_ + 1;
    size_t held = 0;
    for (size_t i = 0; i < count; ++i) held += runs_.count(text.substr(i, length_));
    return 4 * held > 3 * count;
  }

 private:
  size_t length_;
  std::unordered_set<std::u32string_view> runs_;
};

}  // namespace

bool repeats_scored_text(std::span<const Window> calibration, std::span<const Window> scored, size_t prefix) {
  const std::u32string seen = text_of(calibration, prefix);
  const std::u32string unseen = text_of(scored, prefix);
  const size_t length = std::min(kTellingRun, unseen.size());
  if (Runs(seen, length).hold_most_of(unseen)) return true;
  const Runs scored_runs(unseen, length);
  return std::ranges::any_of(calibration, [&](const Window& window) {
    return scored_runs.hold_most_of(text_of({&window, 1}, prefix));
  });
}

}  // namespace bitfold
