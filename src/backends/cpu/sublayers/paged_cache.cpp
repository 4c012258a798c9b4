#include "backends/cpu/sublayers/paged_cache.h"

#include <algorithm>

#include "backends/cpu/kernels/attention_kernels.h"

namespace bitfold {

void PagedCache::reserve(size_t sublayer, const Run& run, size_t window, size_t page_bytes) {
  auto& [pages, owners, freed_pages, state] = now_.sublayers[sublayer];
  const size_t wanted = ceil_div(run.position + run.length, kPagePositions);
  while (pages.size() < wanted) {
    // Pages that stay come in one piece, which for a prompt is large enough to get huge pages.
    const size_t count = window == AttentionSpec::kNoWindow ? wanted - pages.size() : 1;
    const std::shared_ptr<std::byte> memory = allocate(count * page_bytes);
    for (size_t i = 0; i < count; ++i) {
      owners.push_back(memory);
      pages.push_back(memory.get() + i * page_bytes);
    }
  }
  const size_t first_seen = run.position + 1 - std::min(window, run.position + 1);
  for (; freed_pages < first_seen / kPagePositions; ++freed_pages) {
    pages[freed_pages] = nullptr;
    owners[freed_pages].reset();
    now_.shortest = std::max(now_.shortest, (freed_pages + 1) * kPagePositions + window - 1);
  }
}

void PagedCache::reserve_state(size_t sublayer, const Run& run, size_t floats) {
  now_.shortest = run.position + run.length;
  now_.sublayers[sublayer].state.resize(floats);
}

size_t PagedCache::reach(size_t length) const {
  if (length >= now_.shortest) return length;
  size_t best = 0;
  for (const Moment& moment : saved_) {
    if (length >= moment.shortest) best = std::max(best, std::min(length, moment.longest));
  }
  return best;
}

void PagedCache::rewind(size_t length) {
  for (Moment& moment : saved_) moment.longest = std::min(moment.longest, length);
  std::erase_if(saved_, [](const Moment& moment) { return moment.longest < moment.shortest; });
  if (length >= now_.shortest) return;
  const auto moment = std::ranges::find(saved_, length, &Moment::longest);
  now_ = moment != saved_.end() ? *moment : Moment{.sublayers = std::vector<Past>(now_.sublayers.size())};
}

void PagedCache::save(size_t length) {
  constexpr size_t kMostSaved = 2;
  if (!saved_.empty() && saved_.back().longest == length) return;
  if (saved_.size() == kMostSaved) saved_.erase(saved_.begin());
  saved_.emplace_back(now_).longest = length;
}

}  // namespace bitfold
