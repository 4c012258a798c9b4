#include "text/word_model.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/unsupported.h"
#include "text/bpe.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

/// It bounds the look-ups at each byte of a word.
size_t longest_spelling(const Vocabulary& vocabulary, const JsonView& listed) {
  constexpr size_t kMostBytes = 256;
  size_t longest = 0;
  for (size_t id = 0; id < vocabulary.id_limit(); ++id)
    longest = std::max(longest, vocabulary.spelling(static_cast<Token>(id)).size());
  if (longest > kMostBytes)
    listed.fail(fmt::format("has a token of more than {} bytes", kMostBytes), kRepairFix);
  return longest;
}

/// Takes the longest token that starts a word, and so on with the rest. A word that cannot be spelled is
/// unknown whole.
class WordPiece final : public WordModel {
 public:
  WordPiece(const JsonView& model, const JsonView& options)
      : vocabulary_(model.at("vocab")),
        longest_(longest_spelling(vocabulary_, model.at("vocab"))),
        prefix_(options.string_or("continuing_subword_prefix", "##")),
        most_characters_(options.count_or("max_input_chars_per_word", 100)),
        unknown_(vocabulary_.find(options.string_or("unk_token", "[UNK]"))) {
    if (!unknown_) model.at("vocab").fail("lacks the unknown token", kRepairFix);
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  std::optional<Token> unknown() const override { return unknown_; }

  Encode encoder() const override {
    return [this](std::string_view word, std::vector<Token>& tokens) {
      const size_t before = tokens.size();
      if (count_characters(word) <= most_characters_ && spell(word, tokens)) return;
      tokens.resize(before);
      tokens.push_back(*unknown_);
    };
  }

 private:
  bool spell(std::string_view rest, std::vector<Token>& tokens) const {
    for (std::string_view prefix; !rest.empty(); prefix = prefix_) {
      std::string piece = std::string(prefix).append(rest.substr(0, longest_));
      std::optional<Token> token;
      while (piece.size() > prefix.size() && !(token = vocabulary_.find(piece))) piece.pop_back();
      if (!token) return false;
      tokens.push_back(*token);
      rest.remove_prefix(piece.size() - prefix.size());
    }
    return true;
  }

  Vocabulary vocabulary_;
  size_t longest_;
  std::string prefix_;
  size_t most_characters_;
  std::optional<Token> unknown_;
};

/// Takes the tokens whose scores have the highest sum, by Viterbi's algorithm.
class Unigram final : public WordModel {
 public:
  Unigram(const JsonView& model, const JsonView& options)
      : vocabulary_(model.at("vocab")), longest_(longest_spelling(vocabulary_, model.at("vocab"))) {
    constexpr double kUnknownPenalty = 10;
    if (options.boolean_or("byte_fallback", false))
      refuse_unsupported(options.at("byte_fallback"), "is true in a Unigram model, which is not supported",
                         "use a model that has none");
    for (const JsonView& entry : model.at("vocab").items()) {
      scores_.push_back(entry.items().back().number());
      if (!std::isfinite(scores_.back())) entry.fail("has a score that is not finite", kRepairFix);
    }
    unknown_ = read_token(options.at("unk_id"));
    if (static_cast<size_t>(unknown_) >= scores_.size())
      options.at("unk_id").fail("is not in the vocabulary", kRepairFix);
    unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  }

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  std::optional<Token> unknown() const override { return unknown_; }

  Encode encoder() const override {
    return [this, best = std::vector<Ending>()](std::string_view word, std::vector<Token>& tokens) mutable {
      search(word, best);
      const size_t before = tokens.size();
      for (size_t end = word.size(); end > 0; end = best[end].start) {
        const bool repeats_unknown =
            best[end].token == unknown_ && tokens.size() > before && tokens.back() == unknown_;
        if (!repeats_unknown) tokens.push_back(best[end].token);
      }
      std::reverse(tokens.begin() + static_cast<ptrdiff_t>(before), tokens.end());
    };
  }

 private:
  /// The best way to spell a word up to some byte, by its last token.
  struct Ending {
    double score = 0;
    size_t start = SIZE_MAX;
    Token token = 0;
  };

  void search(std::string_view word, std::vector<Ending>& best) const {
    best.assign(word.size() + 1, {});
    for (size_t start = 0; start < word.size(); start += utf8_length(word[start])) {
      const auto offer = [&](size_t end, Token token, double score) {
        score += best[start].score;
        if (best[end].start == SIZE_MAX || score > best[end].score) best[end] = {score, start, token};
      };
      const size_t next = start + utf8_length(word[start]);
      if (!vocabulary_.find(word.substr(start, next - start))) offer(next, unknown_, unknown_score_);
      for (size_t end = next; end - start <= longest_; end += utf8_length(word[end])) {
        if (const auto token = vocabulary_.find(word.substr(start, end - start)))
          offer(end, *token, scores_[*token]);
        if (end == word.size()) break;
      }
    }
  }

  Vocabulary vocabulary_;
  size_t longest_;
  std::vector<double> scores_;
  Token unknown_;
  double unknown_score_;
};

}  // namespace

WordModel::Kind WordModel::kind_of(const JsonView& model) {
  constexpr Named<Kind> kKinds[] = {
      {"BPE", Kind::Bpe}, {"Unigram", Kind::Unigram}, {"WordPiece", Kind::WordPiece}};
  if (const auto type = model.find("type")) return look_up(*type, kKinds);
  // The oldest files give no type.
  if (model.has("merges")) return Kind::Bpe;
  if (model.has("continuing_subword_prefix")) return Kind::WordPiece;
  if (model.has("unk_id")) return Kind::Unigram;
  refuse_unsupported(model, "is WordLevel, which is not supported",
                     "use a model whose tokenizer is BPE, Unigram or WordPiece");
}

std::unique_ptr<const WordModel> WordModel::read(const JsonView& model, const JsonView& options) {
  switch (kind_of(model)) {
    case Kind::WordPiece:
      return std::make_unique<WordPiece>(model, options);
    case Kind::Unigram:
      return std::make_unique<Unigram>(model, options);
    default:
      return std::make_unique<Bpe>(model, options);
  }
}

}  // namespace bitfold
