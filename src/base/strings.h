#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace bitfold {

std::vector<std::string_view> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");
std::string_view trim(std::string_view text);
std::string ascii_lower(std::string_view text);
inline bool contains(std::string_view text, std::string_view part) { return text.find(part) != text.npos; }

/// The whole of `text` as a decimal integer, or nothing.
std::optional<int64_t> parse_integer(std::string_view text);

/// Shell-style match of a whole name: `*` (which crosses dots), `?`, `[set]` and `[!set]`.
bool glob_match(const std::string& pattern, const std::string& name);

void append_utf8(std::string& text, char32_t code_point);

/// `text` with its control characters spelled out, so that it cannot drive a terminal.
std::string printable(std::string_view text);

/// `text` as one word of a shell command, quoted if it has to be.
std::string shell_word(const std::string& text);

/// "a, b, c and 4 more".
std::string abridged_list(const std::vector<std::string>& names, size_t shown = 5);
/// Decimal units: "269.1 MB".
std::string format_bytes(uint64_t bytes);
/// "1,234,567".
std::string format_count(uint64_t count);
/// "4.2 s", "3 min 20 s" or "1 h 05 min".
std::string format_duration(double seconds);

}  // namespace bitfold
