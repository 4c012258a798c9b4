// Unless a function says otherwise, its text must be valid UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/utf8.h"

namespace bitfold {

/// Makes valid UTF-8 of any bytes, which may arrive in parts. Each ill-formed sequence becomes U+FFFD.
class Utf8Assembler {
 public:
  /// Holds back an unfinished character, unless these are the `last` bytes.
  std::string push(std::string_view bytes, bool last);

 private:
  std::string pending_;
};

/// The bytes in the character that starts with `lead`.
constexpr size_t utf8_length(char lead) {
  const auto byte = static_cast<unsigned char>(lead);
  return byte < 0x80 ? 1 : byte < 0xE0 ? 2 : byte < 0xF0 ? 3 : 4;
}

constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

/// Counts the bytes that start a character, so any bytes will do.
size_t count_characters(std::string_view bytes);

/// Removes the first character of `text`, which is not empty, and returns it.
char32_t pop_front(std::string_view& text);

/// These two are empty if `text` is.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);

/// What a reader would call one character. `text` is not empty.
std::string_view first_grapheme(std::string_view text);

std::string_view strip_leading_space(std::string_view text);
std::string_view strip_trailing_space(std::string_view text);

enum class NormalForm { Nfc, Nfd, Nfkc, Nfkd };

std::string to_normal_form(std::string_view text, NormalForm form);
/// Character by character, so a final sigma is like any other.
std::string to_lower_case(std::string_view text);
std::string remove_marks(std::string_view text);

}  // namespace bitfold
