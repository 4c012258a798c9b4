#include "text/character_map.h"

#include <cstring>

#include "base/base64.h"
#include "text/steps.h"
#include "text/unicode.h"

namespace bitfold {
namespace {

// A node is one word. Its children lie at its own index, exclusive-or its offset, exclusive-or their labels.
constexpr uint32_t kIsLeaf = 1U << 31;
constexpr uint32_t kHasLeaf = 1U << 8;

uint32_t label_of(uint32_t node) { return node & (kIsLeaf | 0xFF); }
uint32_t offset_of(uint32_t node) { return node >> 10 << ((node & 1U << 9) != 0 ? 8 : 0); }

}  // namespace

CharacterMap::CharacterMap(const JsonView& encoded) {
  const std::string bytes = from_base64(encoded.string()).value_or("");
  uint32_t size = 0;
  if (bytes.size() >= sizeof size) std::memcpy(&size, bytes.data(), sizeof size);
  if (size == 0 || size % sizeof size != 0 || size > bytes.size() - sizeof size)
    encoded.fail("is not a map of characters", kRepairFix);
  trie_.resize(size / sizeof size);
  std::memcpy(trie_.data(), &bytes[sizeof size], size);
  replacements_ = bytes.substr(sizeof size + size);
  if (find_invalid_utf8(replacements_)) encoded.fail("has replacements that are not UTF-8", kRepairFix);
}

std::optional<std::string_view> CharacterMap::replacement_of(std::string_view text) const {
  constexpr size_t kLongestReplacement = 256;
  size_t index = offset_of(trie_.front());
  for (const char byte : text) {
    index ^= static_cast<uint8_t>(byte);
    if (byte == 0 || index >= trie_.size() || label_of(trie_[index]) != static_cast<uint8_t>(byte)) break;
    const uint32_t node = trie_[index];
    index ^= offset_of(node);
    if ((node & kHasLeaf) == 0) continue;
    const size_t start = index < trie_.size() ? trie_[index] & ~kIsLeaf : SIZE_MAX;
    if (start >= replacements_.size() || is_continuation(replacements_[start])) break;
    const std::string_view rest = std::string_view(replacements_).substr(start, kLongestReplacement);
    if (rest.find('\0') == rest.npos) break;
    return rest.substr(0, rest.find('\0'));
  }
  return std::nullopt;
}

// As the tokenizers package does, which tries a short grapheme whole, and else each of its characters.
std::string CharacterMap::operator()(std::string_view text) const {
  constexpr size_t kLongestWhole = 5;
  std::string normal;
  while (!text.empty()) {
    std::string_view grapheme = first_grapheme(text);
    text.remove_prefix(grapheme.size());
    if (const auto whole = grapheme.size() <= kLongestWhole ? replacement_of(grapheme) : std::nullopt) {
      normal += *whole;
      continue;
    }
    for (; !grapheme.empty(); grapheme.remove_prefix(utf8_length(grapheme[0])))
      normal += replacement_of(first_character(grapheme)).value_or(first_character(grapheme));
  }
  return normal;
}

}  // namespace bitfold
