#include "text/jinja/python_text.h"

#include <algorithm>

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

bool is_space(std::string_view spelled) {
  const char32_t character = pop_front(spelled);
  return is_line_end(character) || character == '\t' || character == 0x1F ||
         category(character) == UTF8PROC_CATEGORY_ZS;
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

/// Whether the character after `spelled` is a capital.
bool capital_follows(std::string_view spelled, Case wanted) {
  if (wanted == Case::JinjaTitle) return is_space(spelled) || contains("-({[<", spelled);
  if (wanted != Case::Title) return wanted == Case::Upper;
  const utf8proc_category_t kind = category(pop_front(spelled));
  return kind < UTF8PROC_CATEGORY_LU || kind > UTF8PROC_CATEGORY_LT;
}

std::string to_capital(std::string_view spelled, Case wanted) {
  if (spelled == "ß") return wanted == Case::Upper || wanted == Case::JinjaTitle ? "SS" : "Ss";
  std::string capital;
  append_utf8(capital, utf8proc_toupper(static_cast<int32_t>(pop_front(spelled))));
  return capital;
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

Text replace(std::string_view text, std::string_view old, std::string_view replacement, size_t most) {
  Text result;
  for (size_t done = 0; done < most; ++done) {
    // The empty string is found before each character, and at the end.
    if (old.empty() && done > 0 && text.empty()) break;
    const size_t at = old.empty() && done > 0 ? utf8_length(text[0]) : find_first(text, old);
    if (at == kNowhere) break;
    Budget::spend();
    result.append(text.substr(0, at)).append(replacement);
    text.remove_prefix(at + old.size());
  }
  result += text;
  return result;
}

Text to_case(std::string_view text, Case wanted) {
  Budget::spend(text.size());
  Text result;
  for (bool capital = wanted != Case::Lower; !text.empty();) {
    const std::string_view character = first_character(text);
    result += capital ? to_capital(character, wanted) : to_lower_case(character);
    capital = capital_follows(character, wanted);
    text.remove_prefix(character.size());
  }
  return result;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t kind = category(character);
  return character == ' ' || (kind != UTF8PROC_CATEGORY_CN && kind < UTF8PROC_CATEGORY_ZS);
}

Text escape_html(std::string_view text) {
  Budget::spend(text.size());
  Text escaped(text);
  for (const auto& [plain, entity] :
       {std::pair{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}}) {
    escaped = replace(escaped, plain, entity, kAll);
  }
  return escaped;
}

}  // namespace bitfold::jinja
