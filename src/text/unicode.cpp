#include "text/unicode.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <utf8proc.h>

#include "base/strings.h"

namespace bitfold {
namespace {

/// Whether `bytes` are one character, or the start of one. Which bytes may follow depends on the first, but
/// the lowest or the highest always does.
bool begins_character(std::string_view bytes) {
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char filler) {
    std::string completed(bytes);
    completed.resize(utf8_length(bytes[0]), filler);
    return !find_invalid_utf8(completed);
  });
}

utf8proc_category_t category(char32_t character) {
  return utf8proc_category(static_cast<int32_t>(character));
}

bool is_mark(char32_t character) {
  return category(character) >= UTF8PROC_CATEGORY_MN && category(character) <= UTF8PROC_CATEGORY_ME;
}

bool is_white_space(std::string_view spelled) {
  if (spelled.empty()) return false;
  const char32_t character = pop_front(spelled);
  return (character >= '\t' && character <= '\r') || character == 0x85 ||
         (category(character) >= UTF8PROC_CATEGORY_ZS && category(character) <= UTF8PROC_CATEGORY_ZP);
}

// NOLINTNEXTLINE(clang-analyzer-optin.core.EnumCastOutOfRange): the enumerators are bits
utf8proc_option_t flags(int bits) { return static_cast<utf8proc_option_t>(bits); }

int combining_class(int32_t character) { return utf8proc_get_property(character)->combining_class; }

// utf8proc's own ordering is a bubble sort, which a long run of marks would stall.
void order_marks(std::vector<int32_t>& characters) {
  const auto is_starter = [](int32_t character) { return combining_class(character) == 0; };
  for (auto run = characters.begin(); run != characters.end();) {
    run = std::find_if_not(run, characters.end(), is_starter);
    const auto end = std::find_if(run, characters.end(), is_starter);
    std::multimap<int, int32_t> by_class;  // keeps the order within a class
    for (const int32_t mark : std::span(run, end)) by_class.emplace(combining_class(mark), mark);
    for (const auto& [rank, mark] : by_class) *run++ = mark;
  }
}

std::vector<int32_t> decompose(std::string_view text, bool compatibility) {
  const auto options = flags(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  std::vector<int32_t> characters;
  characters.reserve(text.size());
  std::array<int32_t, 18> parts{};  // Unicode promises that no character decomposes into more
  while (!text.empty()) {
    const auto character = static_cast<int32_t>(pop_front(text));
    const auto count = utf8proc_decompose_char(character, parts.data(), parts.size(), options, nullptr);
    characters.insert(characters.end(), parts.begin(), parts.begin() + count);
  }
  order_marks(characters);
  return characters;
}

void compose(std::vector<int32_t>& characters) {
  // utf8proc 2.8 swallows the vowel U+11A7 after a Hangul syllable, so a surrogate keeps its place meanwhile.
  constexpr int32_t kSwallowed = 0x11A7;
  constexpr int32_t kPlaceholder = 0xD800;
  std::ranges::replace(characters, kSwallowed, kPlaceholder);
  characters.resize(utf8proc_normalize_utf32(characters.data(), std::ssize(characters),
                                             flags(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  std::ranges::replace(characters, kPlaceholder, kSwallowed);
}

}  // namespace

std::string Utf8Assembler::push(std::string_view bytes, bool last) {
  pending_ += bytes;
  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const size_t whole = utf8_length(rest[0]);
    size_t sound = std::min(whole, rest.size());
    while (sound > 0 && !begins_character(rest.substr(0, sound))) --sound;
    if (sound < whole && sound == rest.size() && !last) break;
    text += sound == whole ? rest.substr(0, whole) : "\uFFFD";
    rest.remove_prefix(std::max<size_t>(sound, 1));
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

size_t count_characters(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, is_continuation);
}

char32_t pop_front(std::string_view& text) {
  int32_t character = 0;
  text.remove_prefix(
      utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &character));
  return character;
}

std::string_view first_character(std::string_view text) {
  return text.substr(0, text.empty() ? 0 : utf8_length(text[0]));
}

std::string_view last_character(std::string_view text) {
  size_t start = text.size();
  while (start > 0 && is_continuation(text[start - 1])) --start;
  return text.substr(start > 0 ? start - 1 : 0);
}

std::string_view first_grapheme(std::string_view text) {
  std::string_view rest = text;
  int32_t state = 0;
  for (auto last = static_cast<int32_t>(pop_front(rest)); !rest.empty();) {
    std::string_view after = rest;
    const auto next = static_cast<int32_t>(pop_front(after));
    if (utf8proc_grapheme_break_stateful(last, next, &state)) break;
    last = next;
    rest = after;
  }
  return text.substr(0, text.size() - rest.size());
}

std::string_view strip_leading_space(std::string_view text) {
  while (is_white_space(first_character(text))) text.remove_prefix(first_character(text).size());
  return text;
}

std::string_view strip_trailing_space(std::string_view text) {
  while (is_white_space(last_character(text))) text.remove_suffix(last_character(text).size());
  return text;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  if (std::ranges::all_of(text, [](char byte) { return utf8_length(byte) == 1; })) return std::string(text);
  std::vector<int32_t> characters = decompose(text, form == NormalForm::Nfkc || form == NormalForm::Nfkd);
  if (form == NormalForm::Nfc || form == NormalForm::Nfkc) compose(characters);
  std::string normal;
  normal.reserve(text.size());
  for (const int32_t character : characters) append_utf8(normal, character);
  return normal;
}

std::string to_lower_case(std::string_view text) {
  std::string lower;
  while (!text.empty()) {
    const char32_t character = pop_front(text);
    append_utf8(lower, utf8proc_tolower(static_cast<int32_t>(character)));
    if (character == U'İ') lower += "\u0307";  // the only letter whose lower case is two characters
  }
  return lower;
}

std::string remove_marks(std::string_view text) {
  std::string bare;
  while (!text.empty()) {
    const char32_t character = pop_front(text);
    if (!is_mark(character)) append_utf8(bare, character);
  }
  return bare;
}

}  // namespace bitfold
