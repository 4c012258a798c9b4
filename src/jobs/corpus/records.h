#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer.h"

namespace bitfold {

/// The tokens of a data set in JSON Lines or a JSON array. Strings and records with a `text` are joined by
/// blank lines. Records with `messages`, or ShareGPT's `conversations`, go through the chat template.
std::vector<Token> tokenize_records(std::string_view data_set, const std::string& origin,
                                    const Tokenizer& tokenizer);

}  // namespace bitfold
