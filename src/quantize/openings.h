#pragma once

#include <vector>

#include "text/tokenizer.h"

namespace bitfold {

/// Starts for texts of many kinds: prose, code, mathematics, other languages and, if the model has a
/// template, chats. Any few neighbours are a fair mix. Each has what the tokenizer puts before a text.
std::vector<Window> varied_openings(const Tokenizer& tokenizer, size_t count);

}  // namespace bitfold
