#include "text/bpe.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <tuple>

#include <fmt/core.h>

#include "base/unsupported.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

constexpr Token kMergedAway = -1;

JsonView checked(const JsonView& model, const JsonView& options) {
  if (options.number_or("dropout", 0) != 0) {
    refuse_unsupported(options.at("dropout"), "would make the ids random", "set it to null");
  }
  return model;
}

/// The two sides of "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> read_sides(const JsonView& merge) {
  if (merge.is_string()) {
    const std::string_view both = merge.string();
    const size_t space = both.find(' ');
    if (space != both.npos && space == both.rfind(' ')) {
      return {both.substr(0, space), both.substr(space + 1)};
    }
  } else if (const auto sides = merge.items(); sides.size() == 2) {
    return {sides[0].string(), sides[1].string()};
  }
  merge.fail("should be two tokens", kRepairFix);
}

Token require(const Vocabulary& vocabulary, std::string_view spelling, const JsonView& user) {
  const auto token = vocabulary.find(spelling);
  if (!token) {
    user.fail(fmt::format("needs the token \"{}\", which the vocabulary lacks", spelling), kRepairFix);
  }
  return *token;
}

}  // namespace

Bpe::Bpe(const JsonView& model, const JsonView& options)
    : vocabulary_(checked(model, options).at("vocab")),
      continuation_prefix_(options.string_or("continuing_subword_prefix", "")),
      end_suffix_(options.string_or("end_of_word_suffix", "")),
      fuses_unknown_(options.boolean_or("fuse_unk", false)),
      ignores_merges_(options.boolean_or("ignore_merges", false)) {
  // Byte-level files may name an unknown token that they neither have nor need.
  if (const auto unknown = options.find("unk_token")) unknown_ = vocabulary_.find(unknown->string());
  if (options.boolean_or("byte_fallback", false)) {
    for (size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      byte_tokens_[byte] = vocabulary_.find(fmt::format("<0x{:02X}>", byte));
    }
  }
  read_merges(model.at("merges"));
}

WordModel::Encode Bpe::encoder() const {
  return [own = Encoder(*this)](std::string_view word, std::vector<Token>& tokens) mutable {
    own.append(word, tokens);
  };
}

void Bpe::read_merges(const JsonView& list) {
  std::string joined;
  for (const JsonView& merge : list.items()) {
    if (merge.is_string() && merge.string().starts_with("#version")) continue;
    const auto [left, right] = read_sides(merge);
    joined.assign(left).append(right.substr(std::min(continuation_prefix_.size(), right.size())));
    merges_.push_back({require(vocabulary_, left, merge), require(vocabulary_, right, merge),
                       require(vocabulary_, joined, merge), static_cast<uint32_t>(merges_.size())});
  }
  // A pair that is listed twice has its later rank.
  std::ranges::sort(merges_, [](const Merge& a, const Merge& b) {
    return std::tie(a.left, a.right, b.rank) < std::tie(b.left, b.right, a.rank);
  });
  first_merge_.assign(vocabulary_.id_limit() + 1, 0);
  for (const Merge& merge : merges_) ++first_merge_[merge.left + 1];
  std::partial_sum(first_merge_.begin(), first_merge_.end(), first_merge_.begin());
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right) const {
  const Merge* end = merges_.data() + first_merge_[left + 1];
  const Merge* found =
      std::ranges::lower_bound(merges_.data() + first_merge_[left], end, right, {}, &Merge::right);
  return found != end && found->right == right ? found : nullptr;
}

void Bpe::Encoder::append(std::string_view word, std::vector<Token>& tokens) {
  if (model_.ignores_merges_) {
    if (const auto whole = model_.vocabulary_.find(word)) return tokens.push_back(*whole);
  }
  spell_out(word);
  merge_all();
  for (size_t at = 0; at < symbols_.size(); at = symbols_[at].next) tokens.push_back(symbols_[at].token);
}

void Bpe::Encoder::spell_out(std::string_view word) {
  symbols_.clear();
  std::string spelling;
  bool owes_unknown = false;
  for (size_t at = 0; at < word.size();) {
    const size_t length = utf8_length(word[at]);
    spelling.clear();
    if (at > 0) spelling += model_.continuation_prefix_;
    spelling += word.substr(at, length);
    at += length;
    if (at == word.size()) spelling += model_.end_suffix_;

    const auto token = model_.vocabulary_.find(spelling);
    if (!token && add_bytes(spelling)) continue;
    if (owes_unknown && (token || !model_.fuses_unknown_)) add(*model_.unknown_);
    if (token) add(*token);
    owes_unknown = !token && model_.unknown_;
  }
  if (owes_unknown) add(*model_.unknown_);
}

bool Bpe::Encoder::add_bytes(std::string_view character) {
  const auto token_of = [&](char byte) { return model_.byte_tokens_[static_cast<uint8_t>(byte)]; };
  if (!std::ranges::all_of(character, [&](char byte) { return token_of(byte).has_value(); })) return false;
  for (const char byte : character) add(*token_of(byte));
  return true;
}

// Either end links to an index that is out of range.
void Bpe::Encoder::add(Token token) { symbols_.push_back({token, symbols_.size() - 1, symbols_.size() + 1}); }

const Bpe::Merge* Bpe::Encoder::merge_at(size_t position) const {
  if (position >= symbols_.size()) return nullptr;
  const Symbol& left = symbols_[position];
  if (left.token == kMergedAway || left.next >= symbols_.size()) return nullptr;
  return model_.find_merge(left.token, symbols_[left.next].token);
}

void Bpe::Encoder::enqueue(size_t position) {
  if (const Merge* merge = merge_at(position)) {
    queue_.push_back({merge->rank, merge->merged, position});
    std::push_heap(queue_.begin(), queue_.end(), std::greater());
  }
}

void Bpe::Encoder::merge_all() {
  for (size_t position = 0; position < symbols_.size(); ++position) enqueue(position);
  while (!queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end(), std::greater());
    const Candidate candidate = queue_.back();
    queue_.pop_back();
    const Merge* merge = merge_at(candidate.position);
    if (merge == nullptr || merge->merged != candidate.merged) continue;  // a neighbour got there first

    Symbol& left = symbols_[candidate.position];
    Symbol& right = symbols_[left.next];
    left.token = candidate.merged;
    left.next = right.next;
    right.token = kMergedAway;
    if (left.next < symbols_.size()) symbols_[left.next].previous = candidate.position;
    enqueue(left.previous);
    enqueue(candidate.position);
  }
}

}  // namespace bitfold
