#include <algorithm>

#include <fcntl.h>

#include "base/file.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

std::string utf16_to_utf8(std::string_view bytes, bool little_endian, const fs::path& path) {
  const auto unit_at = [&](size_t offset) -> char32_t {
    if (offset + 1 >= bytes.size()) {
      throw Error(path.string(), "its UTF-16 text is cut short", "save it again as UTF-8");
    }
    const auto first = static_cast<uint8_t>(bytes[offset]);
    const auto second = static_cast<uint8_t>(bytes[offset + 1]);
    return little_endian ? first | second << 8 : first << 8 | second;
  };
  std::string text;
  for (size_t offset = 0; offset < bytes.size(); offset += 2) {
    char32_t code_point = unit_at(offset);
    if ((code_point & 0xFC00) == 0xD800) {
      offset += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit_at(offset) & 0x3FF));
    }
    append_utf8(text, code_point);
  }
  return text;
}

void drop_carriage_returns(std::string& text) {
  size_t kept = std::min(text.find("\r\n"), text.size());
  for (size_t i = kept; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

}  // namespace

std::string read_text(const fs::path& path, LineEnds line_ends) {
  std::string text = File(path, O_RDONLY).read_all();
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  } else if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = utf16_to_utf8(std::string_view(text).substr(2), text[0] == '\xFF', path);
  }
  if (line_ends == LineEnds::Plain) drop_carriage_returns(text);
  return text;
}

}  // namespace bitfold
