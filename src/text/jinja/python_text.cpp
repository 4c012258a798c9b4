#include "text/jinja/python_text.h"

#include <algorithm>
#include <array>

#include <utf8proc.h>

#include "base/strings.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<int32_t>(character));
}

bool is_line_end(char32_t character) {
  return (character >= '\n' && character <= '\r') || (character >= 0x1C && character <= 0x1E) ||
         character == 0x85 || character == 0x2028 || character == 0x2029;
}

/// Removes characters from one end of `text` for as long as they match.
template <class Matches>
std::string_view drop_while(std::string_view text, Side end, const Matches& matches) {
  while (!text.empty()) {
    Budget::spend();
    const std::string_view character = end == Side::Left ? first_character(text) : last_character(text);
    if (!matches(character)) break;
    text = text.substr(end == Side::Left ? character.size() : 0, text.size() - character.size());
  }
  return text;
}

/// Each try is paid for, since a search can take the product of the two lengths.
bool is_at(std::string_view text, size_t offset, std::string_view part) {
  Budget::spend(1 + part.size() / kCopiedBytesPerStep);
  return text.substr(offset).starts_with(part);
}

Vector<std::string_view> split_at_spaces(std::string_view text, size_t most, Side from) {
  Vector<std::string_view> words;
  for (text = strip(text, from); !text.empty() && words.size() < most;) {
    const std::string_view rest = drop_while(text, from, [](std::string_view c) { return !is_space(c); });
    words.push_back(text.substr(from == Side::Left ? 0 : rest.size(), text.size() - rest.size()));
    text = strip(rest, from);
  }
  if (!text.empty()) words.push_back(text);
  return words;
}

Vector<std::string_view> split_at(std::string_view text, std::string_view separator, size_t most, Side from) {
  if (separator.empty()) fail("the separator is empty");
  Vector<std::string_view> parts;
  while (parts.size() < most) {
    const size_t at = from == Side::Left ? find_first(text, separator) : find_last(text, separator);
    if (at == kNowhere) break;
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + separator.size());
    parts.push_back(from == Side::Left ? before : after);
    text = from == Side::Left ? after : before;
  }
  parts.push_back(text);
  return parts;
}

}  // namespace

size_t character_offset(std::string_view text, size_t index) {
  size_t offset = 0;
  for (; index > 0 && offset < text.size(); --index) offset += utf8_length(text[offset]);
  return offset;
}

std::string_view strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  const auto is_stripped = [&](std::string_view character) {
    if (!characters) return is_space(character);
    Budget::spend(characters->size() / kReadBytesPerStep);
    return contains(*characters, character);
  };
  if (side != Side::Right) text = drop_while(text, Side::Left, is_stripped);
  if (side != Side::Left) text = drop_while(text, Side::Right, is_stripped);
  return text;
}

size_t find_first(std::string_view text, std::string_view part) {
  if (part.empty()) return 0;
  size_t at = text.find(part[0]);
  while (at != kNowhere && !is_at(text, at, part)) at = text.find(part[0], at + 1);
  return at;
}

size_t find_last(std::string_view text, std::string_view part) {
  if (part.empty()) return text.size();
  size_t at = text.rfind(part[0]);
  while (at != kNowhere && !is_at(text, at, part)) at = text.substr(0, at).rfind(part[0]);
  return at;
}

Vector<std::string_view> split(std::string_view text, std::optional<std::string_view> separator, size_t most,
                               Side from) {
  auto parts = separator ? split_at(text, *separator, most, from) : split_at_spaces(text, most, from);
  if (from == Side::Right) std::ranges::reverse(parts);
  return parts;
}

Vector<std::string_view> split_lines(std::string_view text, bool keep_ends) {
  Vector<std::string_view> lines;
  while (!text.empty()) {
    std::string_view rest = text;
    size_t length = 0;
    while (!rest.empty() && !is_line_end(pop_front(rest))) length = text.size() - rest.size();
    if (text.substr(length).starts_with("\r\n")) rest.remove_prefix(1);
    lines.push_back(text.substr(0, keep_ends ? text.size() - rest.size() : length));
    text = rest;
    Budget::spend(1 + length / kReadBytesPerStep);
  }
  return lines;
}

TracedText replace(const TracedText& source, std::string_view old, const TracedText& replacement,
                   size_t most) {
  std::string_view text = source.bytes();
  Budget::spend(text.size() / kReadBytesPerStep);
  TracedText result;
  for (size_t done = 0; done < most; ++done) {
    // The empty string is found before each character, and at the end.
    if (old.empty() && done > 0 && text.empty()) break;
    const size_t at = old.empty() && done > 0 ? utf8_length(text[0]) : find_first(text, old);
    if (at == kNowhere) break;
    Budget::spend();
    result.append(source, text.substr(0, at)) += replacement;
    text.remove_prefix(at + old.size());
  }
  result.append(source, text);
  return result;
}

bool is_space(std::string_view spelled) {
  const char32_t character = pop_front(spelled);
  return is_line_end(character) || character == '\t' || character == 0x1F ||
         category(character) == UTF8PROC_CATEGORY_ZS;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return character == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

TracedText escape_html(const TracedText& source) {
  constexpr std::string_view kReserved = "&<>'\"";
  constexpr std::array<std::string_view, 5> kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  Budget::spend(source.bytes().size());
  TracedText escaped;
  for (const char& byte : source.bytes()) {
    const std::string_view plain(&byte, 1);
    const size_t index = kReserved.find(byte);
    escaped.append_as(index == kNowhere ? plain : kEntities[index], source, plain);
  }
  return escaped;
}

}  // namespace bitfold::jinja
