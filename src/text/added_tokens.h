#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "text/byte_range.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer_definition.h"
#include "text/vocabulary.h"

namespace bitfold {

/// The added tokens that transformers gathers from a tokenizer's files.
class AddedTokens {
 public:
  AddedTokens(const TokenizerDefinition& definition, const Vocabulary& vocabulary);

  const std::map<Token, AddedToken>& by_id() const { return by_id_; }
  /// The id of a token that a config names. None for null.
  std::optional<Token> id_of(const AddedToken* named) const;

 private:
  void add(AddedToken added, const Vocabulary& vocabulary);
  bool has_exactly(AddedToken added) const;

  std::map<Token, AddedToken> by_id_;
  std::map<std::string, Token, std::less<>> by_content_;
};

/// Cuts text at added tokens. The leftmost wins, and of those the longest.
class AddedTokenFinder {
 public:
  /// With `skips_special`, a special token is found but left in the text.
  explicit AddedTokenFinder(std::vector<AddedToken> tokens, bool skips_special = false);

  /// Whether a reserved token may be read from this part of the piece.
  using Permission = FunctionRef<bool(ByteRange spelling)>;

  void split(Piece piece, Permission may_be_special, PieceVisitor visit_text,
             FunctionRef<void(Token)> visit_token) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t start, Permission may_be_special) const;

  std::vector<AddedToken> tokens_;  ///< sorted by content
  std::bitset<256> first_bytes_;
  bool skips_special_;
};

}  // namespace bitfold
