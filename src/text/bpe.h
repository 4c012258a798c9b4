#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"
#include "text/word_model.h"

namespace bitfold {

/// Byte-pair encoding.
class Bpe final : public WordModel {
 public:
  Bpe(const JsonView& model, const JsonView& options);

  const Vocabulary& vocabulary() const override { return vocabulary_; }
  std::optional<Token> unknown() const override { return unknown_; }
  Encode encoder() const override;

 private:
  /// A word of n bytes takes n log n time.
  class Encoder;

  struct Merge {
    Token left;
    Token right;
    Token merged;
    uint32_t rank;  ///< the lowest applies first
  };

  void read_merges(const JsonView& list);
  const Merge* find_merge(Token left, Token right) const;

  Vocabulary vocabulary_;
  std::vector<Merge> merges_;                          ///< sorted by `left`, then `right`
  std::vector<uint32_t> first_merge_;                  ///< by token: where those with it on the left start
  std::array<std::optional<Token>, 256> byte_tokens_;  ///< all empty without byte fallback
  std::optional<Token> unknown_;
  std::string continuation_prefix_;
  std::string end_suffix_;
  bool fuses_unknown_;
  bool ignores_merges_;
};

class Bpe::Encoder {
 public:
  explicit Encoder(const Bpe& model) : model_(model) {}

  void append(std::string_view word, std::vector<Token>& tokens);

 private:
  /// A node of the word's linked list.
  struct Symbol {
    Token token;
    size_t previous;
    size_t next;
  };
  /// A merge that was possible when it was queued. Ties go to the leftmost.
  struct Candidate {
    uint32_t rank;
    Token merged;
    size_t position;

    bool operator>(const Candidate& other) const {
      return rank != other.rank ? rank > other.rank : position > other.position;
    }
  };

  void spell_out(std::string_view word);
  bool add_bytes(std::string_view character);
  void add(Token token);
  const Merge* merge_at(size_t position) const;
  void enqueue(size_t position);
  void merge_all();

  const Bpe& model_;
  std::vector<Symbol> symbols_;
  std::vector<Candidate> queue_;
};

}  // namespace bitfold
