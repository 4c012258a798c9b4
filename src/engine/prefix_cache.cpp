#include "engine/prefix_cache.h"

namespace bitfold {

PrefixCache::Match PrefixCache::find(const Query& query) {
  Match match{decoder_.new_sequence()};
  auto best = entries_.end();
  size_t best_reach = 0;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->scope != query.scope || !decoder_.suits(entry->sequence, query.length)) continue;
    const size_t common = common_length(entry->sequence.tokens(), query.start);
    match.common = std::max(match.common, common);
    if (entry->sequence.reach(common) <= best_reach) continue;
    best = entry;
    best_reach = entry->sequence.reach(common);
  }
  if (best != entries_.end()) {
    match.sequence = best->sequence.fork();
    match.sequence.rewind(best_reach);
    // Every chat starts with the same few tokens, which is no use of the rest.
    if (2 * best_reach >= std::min(best->sequence.length(), query.length))
      entries_.splice(entries_.begin(), entries_, best);
  }
  match.sequence.expect(query.length);
  return match;
}

void PrefixCache::keep(const Sequence& sequence, std::string_view scope) {
  if (!is_on() || sequence.length() == 0) return;
  const auto covers = [&](const Sequence& longer, const Sequence& shorter) {
    // One that forgets cannot go back as far as a shorter one can.
    return decoder_.suits(longer, shorter.length()) &&
           (!decoder_.forgets() || longer.length() == shorter.length()) &&
           common_length(longer.tokens(), shorter.tokens()) == shorter.length();
  };
  entries_.remove_if(
      [&](const Entry& entry) { return entry.scope == scope && covers(sequence, entry.sequence); });
  const auto cover = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.scope == scope && covers(entry.sequence, sequence); });
  if (cover != entries_.end()) return entries_.splice(entries_.begin(), entries_, cover);
  entries_.push_front({sequence.fork(), std::string(scope)});
  if (entries_.size() > most_texts_) entries_.pop_back();
}

bool PrefixCache::make_room(size_t more) {
  const auto fits = [&] { return decoder_.cache_bytes_in_use() + more <= bytes_; };
  while (!fits() && !entries_.empty()) entries_.pop_back();
  return fits();
}

}  // namespace bitfold
