#include "text/added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <tuple>

#include "text/pattern.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

bool stands_alone(std::string_view before, std::string_view after) {
  static const Pattern word_character = Pattern::regex(R"([\w\u200C\u200D])", "tokenizer.json");
  bool alone = true;
  for (const std::string_view neighbour : {last_character(before), first_character(after)}) {
    word_character.for_each_match(neighbour, [&](size_t /*start*/, size_t /*end*/) { alone = false; });
  }
  return alone;
}

}  // namespace

AddedTokens::AddedTokens(const TokenizerDefinition& definition, const Vocabulary& vocabulary) {
  const TokenizerConfig& config = definition.config;
  std::map<int64_t, AddedToken> numbered = config.numbered_tokens;
  if (const auto list = definition.file.find("added_tokens")) {
    for (const JsonView& item : list->items()) {
      // A class with steps of its own starts with no added tokens.
      if (definition.implementation.steps == nullptr) add(AddedToken::read(item), vocabulary);
      if (config.is_legacy() && item.has("id")) numbered[item.at("id").integer()] = AddedToken::read(item);
    }
  }
  std::set<std::string_view> named;
  std::vector<AddedToken> declared;
  for (const auto& [role, token] : config.named_tokens) {
    named.insert(token.content);
    declared.push_back(token);
  }
  declared.insert(declared.end(), config.extra_tokens.begin(), config.extra_tokens.end());

  std::erase_if(numbered, [&](const auto& entry) { return has_exactly(entry.second); });
  for (auto& [id, token] : numbered) {
    token.special |= named.contains(token.content);
    add(token, vocabulary);
  }
  const auto known = by_content_;  // of two new declarations of one token, the later counts
  for (const AddedToken& token : declared) {
    if (definition.implementation.resets_flags) {
      add({token.content}, vocabulary);
    } else if (!known.contains(token.content)) {
      add(token, vocabulary);
    }
  }
  for (auto& [id, token] : by_id_) token.reserved = token.special || config.reserved.contains(token.content);
}

// Like `tokenizers`, this ignores the id in the file: a new token gets the next free one.
void AddedTokens::add(AddedToken added, const Vocabulary& vocabulary) {
  if (added.content.empty()) return;
  const Token after_added = by_id_.empty() ? 0 : by_id_.rbegin()->first + 1;
  const Token next = std::max(after_added, static_cast<Token>(vocabulary.size()));
  const Token token =
      by_content_.emplace(added.content, vocabulary.find(added.content).value_or(next)).first->second;
  added.token = token;
  if (const auto earlier = by_id_.find(token); earlier != by_id_.end())
    added.special |= earlier->second.special;
  by_id_[token] = std::move(added);
}

bool AddedTokens::has_exactly(AddedToken added) const {
  const std::optional<Token> id = id_of(&added);
  added.token = id.value_or(0);
  return id && by_id_.at(*id) == added;
}

std::optional<Token> AddedTokens::id_of(const AddedToken* named) const {
  const auto found = named != nullptr ? by_content_.find(named->content) : by_content_.end();
  if (found == by_content_.end()) return std::nullopt;
  return found->second;
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens, bool skips_special)
    : tokens_(std::move(tokens)), skips_special_(skips_special) {
  std::erase_if(tokens_, [](const AddedToken& added) { return added.content.empty(); });
  std::ranges::sort(tokens_, [](const AddedToken& a, const AddedToken& b) {
    return std::tie(a.content, b.special, a.token) < std::tie(b.content, a.special, b.token);
  });
  for (const AddedToken& added : tokens_) first_bytes_.set(static_cast<uint8_t>(added.content[0]));
}

const AddedToken* AddedTokenFinder::longest_at(std::string_view text, size_t start,
                                               Permission may_be_special) const {
  text.remove_prefix(start);
  if (!first_bytes_[static_cast<uint8_t>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  std::span<const AddedToken> alive = tokens_;  // those that agree with the text so far
  for (size_t at = 0; at < text.size() && !alive.empty(); ++at) {
    const auto byte_at = [at](const AddedToken& added) {
      return at < added.content.size() ? int{static_cast<uint8_t>(added.content[at])} : -1;
    };
    alive = std::ranges::equal_range(alive, int{static_cast<uint8_t>(text[at])}, {}, byte_at);
    if (alive.empty() || alive.front().content.size() != at + 1) continue;
    if (!alive.front().reserved || may_be_special({start, start + at + 1})) longest = &alive.front();
  }
  return longest;
}

void AddedTokenFinder::split(Piece piece, Permission may_be_special, PieceVisitor visit_text,
                             FunctionRef<void(Token)> visit_token) const {
  const std::string_view text = piece.text;
  size_t done = 0;
  for (size_t at = 0; at < text.size();) {
    const AddedToken* added = longest_at(text, at, may_be_special);
    const std::string_view before = text.substr(0, at);
    at += added ? added->content.size() : 1;
    const std::string_view after = text.substr(at);
    if (!added || (added->special && skips_special_) || (added->single_word && !stands_alone(before, after)))
      continue;

    if (done < before.size()) {
      const std::string_view gap = before.substr(done);
      const size_t length = (added->lstrip ? strip_trailing_space(gap) : gap).size();
      if (length > 0) visit_text(piece.slice(done, done + length));
    }
    visit_token(added->token);
    done = added->rstrip ? text.size() - strip_leading_space(after).size() : at;
  }
  if (done < text.size()) visit_text(piece.slice(done, text.size()));
}

}  // namespace bitfold
