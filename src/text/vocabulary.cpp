#include "text/vocabulary.h"

#include <bit>
#include <functional>

#include "text/steps.h"

namespace bitfold {

Token read_token(const JsonView& json) {
  const size_t id = json.count();
  if (id >= size_t{1} << 24) json.fail("should be a token id below 2^24", kRepairFix);
  return static_cast<Token>(id);
}

Vocabulary::Vocabulary(const JsonView& json) {
  if (json.is_array()) {
    for (const JsonView& entry : json.items()) {
      const std::vector<JsonView> pair = entry.items();
      if (pair.size() != 2) entry.fail("should be a token and its score", kRepairFix);
      entries_.push_back({pair.front().string(), static_cast<Token>(entries_.size())});
    }
  } else {
    for (auto& [spelling, id] : json.members()) entries_.push_back({std::move(spelling), read_token(id)});
  }
  slots_.assign(std::bit_ceil(2 * entries_.size() + 1), kNone);
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto& [spelling, token] = entries_[i];
    if (static_cast<size_t>(token) >= id_limit()) entry_of_token_.resize(token + 1, kNone);
    entry_of_token_[token] = slots_[slot_of(spelling)] = static_cast<int32_t>(i);
  }
}

std::optional<Token> Vocabulary::find(std::string_view spelling) const {
  const int32_t entry = slots_[slot_of(spelling)];
  if (entry == kNone) return std::nullopt;
  return entries_[entry].token;
}

std::string_view Vocabulary::spelling(Token token) const {
  if (token < 0 || static_cast<size_t>(token) >= id_limit() || entry_of_token_[token] == kNone) return {};
  return entries_[entry_of_token_[token]].spelling;
}

size_t Vocabulary::slot_of(std::string_view spelling) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = std::hash<std::string_view>()(spelling) & mask;
  while (slots_[slot] != kNone && entries_[slots_[slot]].spelling != spelling) slot = (slot + 1) & mask;
  return slot;
}

}  // namespace bitfold
