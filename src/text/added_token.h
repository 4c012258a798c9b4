#pragma once

#include <string>

#include "base/json/json_view.h"
#include "text/token.h"

namespace bitfold {

/// A token that is found in the text as a whole, before any merging.
struct AddedToken {
  std::string content;
  Token token = 0;
  bool special = true;       ///< gives no text when decoded
  bool normalized = false;   ///< is sought after the normalizer, not before
  bool single_word = false;  ///< counts only where it is not part of a longer word
  bool lstrip = false;       ///< swallows the white space before it
  bool rstrip = false;
  bool reserved = false;  ///< some file calls it special, so that a message may not spell it

  bool operator==(const AddedToken&) const = default;

  /// From a string, which is a special token, or from an object with its flags.
  static AddedToken read(const JsonView& json, bool is_special = false) {
    if (json.is_string()) return {json.string()};
    const bool special = is_special || json.boolean_or("special", false);
    return {.content = json.at("content").string(),
            .special = special,
            .normalized = json.boolean_or("normalized", !special),
            .single_word = json.boolean_or("single_word", false),
            .lstrip = json.boolean_or("lstrip", false),
            .rstrip = json.boolean_or("rstrip", false)};
  }
};

}  // namespace bitfold
