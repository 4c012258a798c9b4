// Python's string operations, on valid UTF-8. The caller has paid for one reading of the text; these pay for
// whatever work goes beyond that.
#pragma once

#include <optional>

#include "text/jinja/traced_text.h"

namespace bitfold::jinja {

/// As a count of splits or replacements.
constexpr size_t kAll = SIZE_MAX;

/// The offset of the character at `index`, or the size of the text if it is shorter.
size_t character_offset(std::string_view text, size_t index);

enum class Side { Left, Right, Both };

/// Without `characters`, strips white space.
std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters = {});

/// The offset of the first or the last `part`, or npos.
size_t find_first(std::string_view text, std::string_view part);
size_t find_last(std::string_view text, std::string_view part);

/// Cuts at most `most` times, from the left or the right. Without `separator`, at runs of white space.
Vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator, size_t most,
                               Side from);
Vector<std::string_view> split_lines(std::string_view text, bool keep_ends);
TracedText replace(const TracedText& source, std::string_view old, const TracedText& replacement,
                   size_t most);

/// Python's `isspace`, of one character.
bool is_space(std::string_view spelled);
/// Whether Python's `repr` shows it as it is.
bool is_printable(char32_t character);
TracedText escape_html(const TracedText& source);

}  // namespace bitfold::jinja
