#pragma once

#include <vector>

#include "text/tokenizer.h"

namespace bitfold {

/// Reads a file or a pipe of plain text or of JSON records (see records.h), and cuts its first `max_tokens`
/// tokens into windows that do not overlap. Each starts with the tokenizer's BOS, if it adds one, and has
/// `context` tokens in all; the last may be shorter, but not a single token.
std::vector<Window> read_windows(const fs::path& path, const Tokenizer& tokenizer, size_t context,
                                 size_t max_tokens);

/// The same, for plain text.
std::vector<Window> cut_windows(std::string_view text, const Tokenizer& tokenizer, size_t context,
                                size_t max_tokens);

}  // namespace bitfold
