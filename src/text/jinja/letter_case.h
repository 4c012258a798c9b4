// Python's changes of case, which may lengthen a text and may depend on a letter's neighbours.
#pragma once

#include "text/jinja/traced_text.h"

namespace bitfold::jinja {

enum class Case {
  Lower,
  Upper,
  Capitalized,
  Title,       ///< Python's: a word starts after anything but a letter
  JinjaTitle,  ///< the filter's: a word starts after a space, a hyphen or an opening bracket
};

TracedText to_case(const TracedText& source, Case wanted);

/// Python's `islower` or `isupper`.
bool is_in_case(std::string_view text, Case wanted);

}  // namespace bitfold::jinja
