#include "base/files/text_file.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <memory>

#include <fmt/core.h>
#include <iconv.h>

#include "bitfold/error.h"

namespace bitfold {
namespace {

using namespace std::string_view_literals;

struct Encoding {
  std::string_view mark;
  const char* name;
};

/// The first whose byte-order mark a text starts with is its encoding.
constexpr std::array<Encoding, 6> kEncodings = {{
    {"\xFF\xFE\0\0"sv, "UTF-32LE"},
    {"\0\0\xFE\xFF"sv, "UTF-32BE"},
    {"\xFF\xFE", "UTF-16LE"},
    {"\xFE\xFF", "UTF-16BE"},
    {"\xEF\xBB\xBF", "UTF-8"},
    {"", "UTF-8"},
}};

struct CloseConverter {
  void operator()(iconv_t converter) const { iconv_close(converter); }
};

std::string to_utf8(std::string bytes, std::string_view origin) {
  const auto& [mark, name] = *std::ranges::find_if(
      kEncodings, [&](const Encoding& encoding) { return bytes.starts_with(encoding.mark); });
  iconv_t opened = iconv_open("UTF-8", name);
  if (reinterpret_cast<intptr_t>(opened) == -1) throw_file_error(origin, "decode", errno);
  const std::unique_ptr<void, CloseConverter> converter(opened);

  std::string text(bytes.size() + bytes.size() / 2, '\0');  // two bytes of UTF-16 can become three
  char* from = bytes.data() + mark.size();
  char* to = text.data();
  size_t unread = bytes.size() - mark.size();
  size_t room = text.size();
  if (iconv(converter.get(), &from, &unread, &to, &room) == SIZE_MAX) {
    throw Error(
        origin, fmt::format("it is not valid {} at byte {}", name, bytes.size() - unread),
        mark.empty() ? "convert it, for instance with `iconv -f latin1 -t utf-8`" : "save it again as UTF-8");
  }
  text.resize(text.size() - room);
  return text;
}

}  // namespace

std::string with_line_feeds(std::string text) {
  size_t kept = std::min(text.find('\r'), text.size());
  for (size_t i = kept; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(kept);
  return text;
}

std::string decode_text(std::string bytes, std::string_view origin, LineEnds line_ends) {
  std::string text = to_utf8(std::move(bytes), origin);
  if (line_ends == LineEnds::AsStored) return text;
  text = with_line_feeds(std::move(text));
  if (const size_t nul = text.find('\0'); nul != text.npos) {
    const auto line = 1 + std::ranges::count(std::string_view(text).substr(0, nul), '\n');
    throw Error(
        origin,
        fmt::format(
            "it has a NUL in line {}, so it is damaged, or not text, or UTF-16 with no byte-order mark",
            line),
        "check the file, and save it as UTF-8");
  }
  return text;
}

std::string read_text(const fs::path& path, LineEnds line_ends) {
  return decode_text(File(path, File::Mode::Read).read_all(), path.string(), line_ends);
}

}  // namespace bitfold
