#include "text/jinja/letter_case.h"

#include <array>
#include <string>

#include <utf8proc.h>

#include "base/strings.h"
#include "text/jinja/python_text.h"
#include "text/regex.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

/// A set of characters, by the Unicode properties that utf8proc does not keep.
class Property {
 public:
  explicit Property(std::string_view pattern) : pattern_(pattern, "Unicode's properties") {}

  bool is_in(std::string_view text) const {
    constexpr size_t kStepsToMatch = 2;
    Budget::spend(kStepsToMatch * text.size());
    bool found = false;
    pattern_.for_each_match(text, [&](size_t /*start*/, size_t /*end*/) { found = true; });
    return found;
  }

 private:
  Regex pattern_;
};

bool is_cased(std::string_view character) {
  static const Property cased(R"(\p{Cased})");
  return cased.is_in(character);
}

/// Whether a letter stands at this end of `text`, accents and apostrophes aside.
bool has_letter_at(std::string_view text, Side end) {
  static const Property ignorable(R"(\p{Case_Ignorable})");
  while (!text.empty()) {
    const std::string_view character = end == Side::Left ? first_character(text) : last_character(text);
    if (!ignorable.is_in(character)) return is_cased(character);
    text = text.substr(end == Side::Left ? character.size() : 0, text.size() - character.size());
  }
  return false;
}

std::string to_small(std::string_view before, std::string_view character, std::string_view after) {
  const bool is_final_sigma =
      character == "Σ" && has_letter_at(before, Side::Right) && !has_letter_at(after, Side::Left);
  return is_final_sigma ? "ς" : to_lower_case(character);
}

/// The letters that a ligature or the like folds into: "ffi" for "ﬃ". Any other character stands for itself.
std::u32string letters_of(int32_t character) {
  std::array<int32_t, 3> folded{};
  const auto count =
      utf8proc_decompose_char(character, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(character) == UTF8PROC_CATEGORY_LU)
    return {static_cast<char32_t>(character)};
  return {folded.begin(), folded.begin() + count};
}

std::string to_upper(std::string_view spelled) {
  std::string upper;
  for (const char32_t letter : letters_of(static_cast<int32_t>(pop_front(spelled)))) {
    append_utf8(upper, utf8proc_toupper(static_cast<int32_t>(letter)));
  }
  return upper;
}

/// As the first letter of a word.
std::string to_title(std::string_view spelled) {
  if (spelled == "ŉ") return "ʼN";
  const auto character = static_cast<int32_t>(pop_front(spelled));
  const bool has_own_title = utf8proc_category(utf8proc_totitle(character)) == UTF8PROC_CATEGORY_LT;
  const std::u32string letters = has_own_title ? std::u32string(1, character) : letters_of(character);
  std::string title;
  append_utf8(title, utf8proc_totitle(static_cast<int32_t>(letters.front())));
  // An iota subscript stays below the line.
  for (const char32_t letter : letters.substr(1)) append_utf8(title, letter == U'ι' ? U'\u0345' : letter);
  return title;
}

/// Whether the character after this one is a capital.
bool capital_follows(std::string_view character, Case wanted) {
  if (wanted == Case::JinjaTitle) return is_space(character) || contains("-({[<", character);
  return wanted == Case::Title ? !is_cased(character) : wanted == Case::Upper;
}

}  // namespace

TracedText to_case(const TracedText& source, Case wanted) {
  const std::string_view text = source.bytes();
  Budget::spend(text.size());
  const bool has_titles = wanted == Case::Capitalized || wanted == Case::Title;
  TracedText result;
  size_t in_sight = 0;  // Jinja's filter lowers the rest of a word without seeing its first letter
  bool capital = wanted != Case::Lower;
  for (size_t at = 0; at < text.size();) {
    const std::string_view before = text.substr(in_sight, at - in_sight);
    const std::string_view character = first_character(text.substr(at));
    at += character.size();
    result.append_as(!capital     ? to_small(before, character, text.substr(at))
                     : has_titles ? to_title(character)
                                  : to_upper(character),
                     source, character);
    if (capital && wanted == Case::JinjaTitle) in_sight = at;
    capital = capital_follows(character, wanted);
  }
  return result;
}

bool is_in_case(std::string_view text, Case wanted) {
  static const Property lower(R"(\p{Lowercase})");
  static const Property upper(R"(\p{Uppercase})");
  static const Property title(R"(\p{Lt})");
  return lower.is_in(text) == (wanted == Case::Lower) && upper.is_in(text) == (wanted == Case::Upper) &&
         !title.is_in(text);
}

}  // namespace bitfold::jinja
