#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"
#include "text/token.h"

namespace bitfold {

/// Reads a token id, which must be small enough to index a table.
Token read_token(const JsonView& json);

/// The spelling of each token, and the token of each spelling.
class Vocabulary {
 public:
  /// From an object that maps spellings to ids, or from a list of spellings with their scores.
  explicit Vocabulary(const JsonView& json);

  std::optional<Token> find(std::string_view spelling) const;
  /// Empty for an id that the vocabulary does not have.
  std::string_view spelling(Token token) const;

  /// The number of spellings. Ids may have gaps, so it can be below `id_limit`.
  size_t size() const { return entries_.size(); }
  /// One more than the largest id.
  size_t id_limit() const { return entry_of_token_.size(); }

 private:
  struct Entry {
    std::string spelling;
    Token token;
  };
  static constexpr int32_t kNone = -1;

  size_t slot_of(std::string_view spelling) const;

  std::vector<Entry> entries_;
  std::vector<int32_t> entry_of_token_;
  std::vector<int32_t> slots_;  ///< an open-addressed table of entries, at most half full
};

}  // namespace bitfold
