#pragma once

#include <bitset>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/function_ref.h"
#include "base/json_view.h"
#include "text/byte_range.h"
#include "text/pre_tokenizer.h"
#include "text/vocabulary.h"

namespace bitfold {

/// A token that is found in the text as a whole, before any merging.
struct AddedToken {
  std::string content;
  Token token;
  bool special = true;       ///< gives no text when decoded
  bool normalized = false;   ///< is sought after the normalizer, not before
  bool single_word = false;  ///< counts only where it is not part of a longer word
  bool lstrip = false;       ///< swallows the white space before it
  bool rstrip = false;
};

/// The added tokens of tokenizer.json, and those that transformers adds from tokenizer_config.json.
class AddedTokens {
 public:
  AddedTokens(const JsonView& tokenizer, const std::optional<JsonView>& config, const Vocabulary& vocabulary);

  const std::map<Token, AddedToken>& by_id() const { return by_id_; }
  /// The token that the config names under a key such as "eos_token".
  std::optional<Token> named(const std::optional<JsonView>& config, std::string_view key) const;

 private:
  void add(AddedToken added, const Vocabulary& vocabulary);
  void add_from_config(const JsonView& config, const Vocabulary& vocabulary);

  std::map<Token, AddedToken> by_id_;
  std::map<std::string, Token, std::less<>> by_content_;
};

/// Cuts text at added tokens. The leftmost wins, and of those the longest.
class AddedTokenFinder {
 public:
  explicit AddedTokenFinder(std::vector<AddedToken> tokens);

  /// Whether a special token may be read from this part of the piece.
  using Permission = FunctionRef<bool(ByteRange spelling)>;

  void split(Piece piece, Permission may_be_special, PieceVisitor visit_text,
             FunctionRef<void(Token)> visit_token) const;

 private:
  const AddedToken* longest_at(std::string_view text, size_t start, Permission may_be_special) const;

  std::vector<AddedToken> tokens_;  ///< sorted by content
  std::bitset<256> first_bytes_;
};

}  // namespace bitfold
