#pragma once

#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace bitfold::jinja {

struct Lexeme {
  enum class Kind : uint8_t {
    Data,      ///< text between tags
    Word,      ///< a name, a keyword, an operator, or one of `{{`, `}}`, `{%` and `%}`
    Constant,  ///< a string or a number
    End,
  };

  Kind kind;
  size_t line;
  Value value;
};

/// Cuts valid UTF-8 as Jinja does with `trim_blocks` and `lstrip_blocks`. The last lexeme is an End. After a
/// failure, `line` is where it happened.
std::vector<Lexeme> lex(std::string_view source, size_t& line);

/// Whether a Word is a name or a keyword.
bool is_name(std::string_view word);

}  // namespace bitfold::jinja
