#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json/json_view.h"

namespace bitfold {

/// SentencePiece's compiled rules of normalization: a double-array trie whose leaves point at replacements.
class CharacterMap {
 public:
  /// From a string of base64: the trie's size in bytes, the trie, and then the replacements, each ended by a
  /// zero.
  explicit CharacterMap(const JsonView& encoded);

  std::string operator()(std::string_view text) const;

 private:
  /// That of the shortest rule that starts `text`.
  std::optional<std::string_view> replacement_of(std::string_view text) const;

  std::vector<uint32_t> trie_;
  std::string replacements_;
};

}  // namespace bitfold
