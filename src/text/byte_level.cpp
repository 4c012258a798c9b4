#include "text/byte_level.h"

#include <array>
#include <cstdint>
#include <optional>

#include "base/strings.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

constexpr auto kCharacters = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool prints = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = prints ? byte : spare++;
  }
  return characters;
}();

constexpr auto kBytes = [] {
  std::array<std::optional<char>, 0x200> bytes{};
  for (size_t byte = 0; byte < kCharacters.size(); ++byte) bytes[kCharacters[byte]] = static_cast<char>(byte);
  return bytes;
}();

}  // namespace

std::string to_byte_level(std::string_view bytes) {
  std::string spelled;
  for (const char byte : bytes) append_utf8(spelled, kCharacters[static_cast<uint8_t>(byte)]);
  return spelled;
}

std::string from_byte_level(std::string_view token) {
  std::string bytes;
  for (std::string_view rest = token; !rest.empty();) {
    const char32_t character = pop_front(rest);
    if (character >= kBytes.size() || !kBytes[character]) return std::string(token);
    bytes += *kBytes[character];
  }
  return bytes;
}

}  // namespace bitfold
