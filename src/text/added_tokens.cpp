#include "text/added_tokens.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <span>
#include <tuple>

#include "base/strings.h"
#include "text/pattern.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// A config gives a token as a string, or as an object with its flags.
AddedToken read_added_token(const JsonView& json, bool special_by_default) {
  if (json.is_string()) return {json.string()};
  const bool special = json.boolean_or("special", special_by_default);
  return {.content = json.at("content").string(),
          .special = special,
          .normalized = json.boolean_or("normalized", !special),
          .single_word = json.boolean_or("single_word", false),
          .lstrip = json.boolean_or("lstrip", false),
          .rstrip = json.boolean_or("rstrip", false)};
}

std::vector<JsonView> numbered_tokens(const JsonView& config) {
  std::map<int64_t, JsonView> by_id;
  if (const auto numbered = config.find("added_tokens_decoder")) {
    for (const auto& [key, token] : numbered->members()) {
      const auto id = parse_integer(key);
      if (!id) token.fail("should be named by a token id", kRepairFix);
      by_id.emplace(*id, token);
    }
  }
  std::vector<JsonView> tokens;
  tokens.reserve(by_id.size());
  for (const auto& [id, token] : by_id) tokens.push_back(token);
  return tokens;
}

std::vector<JsonView> special_tokens(const JsonView& config) {
  std::vector<JsonView> tokens;
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (const auto token = config.find(role + std::string("_token"))) tokens.push_back(*token);
  }
  for (const char* key : {"extra_special_tokens", "additional_special_tokens"}) {
    const auto list = config.find(key);
    if (list && list->is_array()) std::ranges::copy(list->items(), std::back_inserter(tokens));
  }
  return tokens;
}

bool stands_alone(std::string_view before, std::string_view after) {
  static const Pattern word_character = Pattern::regex(R"([\w\u200C\u200D])", "tokenizer.json");
  bool alone = true;
  for (const std::string_view neighbour : {last_character(before), first_character(after)}) {
    word_character.for_each_match(neighbour, [&](size_t /*start*/, size_t /*end*/) { alone = false; });
  }
  return alone;
}

}  // namespace

AddedTokens::AddedTokens(const JsonView& tokenizer, const std::optional<JsonView>& config,
                         const Vocabulary& vocabulary) {
  if (const auto list = tokenizer.find("added_tokens")) {
    for (const JsonView& item : list->items()) add(read_added_token(item, false), vocabulary);
  }
  if (config) add_from_config(*config, vocabulary);
}

void AddedTokens::add_from_config(const JsonView& config, const Vocabulary& vocabulary) {
  for (const JsonView& item : numbered_tokens(config)) add(read_added_token(item, false), vocabulary);
  for (const JsonView& item : special_tokens(config)) {
    AddedToken added = read_added_token(item, true);
    added.special = true;
    if (!by_content_.contains(added.content)) add(std::move(added), vocabulary);
  }
}

// Like `tokenizers`, this ignores the id in the file: a new token gets the next free one.
void AddedTokens::add(AddedToken added, const Vocabulary& vocabulary) {
  if (added.content.empty()) return;
  const Token after_added = by_id_.empty() ? 0 : by_id_.rbegin()->first + 1;
  const Token next = std::max(after_added, static_cast<Token>(vocabulary.size()));
  const Token token =
      by_content_.emplace(added.content, vocabulary.find(added.content).value_or(next)).first->second;
  added.token = token;
  by_id_[token] = std::move(added);
}

std::optional<Token> AddedTokens::named(const std::optional<JsonView>& config, std::string_view key) const {
  const auto name = config ? config->find(key) : std::nullopt;
  const auto found = name ? by_content_.find(read_added_token(*name, true).content) : by_content_.end();
  if (found == by_content_.end()) return std::nullopt;
  return found->second;
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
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
    if (!alive.front().special || may_be_special({start, start + at + 1})) longest = &alive.front();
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
    if (!added || (added->single_word && !stands_alone(before, after))) continue;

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
