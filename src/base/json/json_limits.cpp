#include "base/json/json_limits.h"

#include <fmt/core.h>

#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr size_t kMaxValues = 4'000'000;
constexpr size_t kMaxDepth = 128;
/// No real file has so much white space or punctuation in a row.
constexpr size_t kMaxFillerBytes = 1'000'000;

[[noreturn]] void refuse(std::string_view origin, const std::string& excess) {
  throw Error(origin, "its JSON " + excess, "check where the file came from");
}

void require_json_size(uint64_t bytes, std::string_view origin) {
  if (bytes > kMaxJsonBytes) refuse(origin, "is larger than " + format_bytes(kMaxJsonBytes));
}

}  // namespace

std::string read_json_text(const fs::path& path) {
  std::error_code unknown;
  if (const uint64_t bytes = fs::file_size(path, unknown); !unknown) require_json_size(bytes, path.string());
  return read_text(path);
}

size_t closing_quote(std::string_view text, size_t opening) {
  size_t i = opening + 1;
  while (i < text.size() && text[i] != '"') i += text[i] == '\\' ? 2 : 1;
  return i;
}

void require_json_limits(std::string_view text, std::string_view origin) {
  require_json_size(text.size(), origin);
  size_t values = 0;
  size_t depth = 0;
  size_t filler = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    filler = c == '"' || (c >= '0' && c <= '9') ? 0 : filler + 1;
    if (filler > kMaxFillerBytes)
      refuse(origin,
             fmt::format("has over {} in a row with no string or number", format_bytes(kMaxFillerBytes)));
    if (c == '"') {
      i = closing_quote(text, i);
    } else if (c == ']' || c == '}') {
      if (depth > 0) --depth;
    } else if (c == '[' || c == '{' || c == ',') {
      if (c != ',' && ++depth > kMaxDepth)
        refuse(origin, fmt::format("is nested more than {} deep", kMaxDepth));
      if (++values > kMaxValues)
        refuse(origin, fmt::format("has more than {} values", format_count(kMaxValues)));
    }
  }
}

}  // namespace bitfold
