// No string of JSON spans lines, so a line's first and last characters are never inside one.
#include "base/json/pasted_json.h"

#include <algorithm>

#include "base/json/json_limits.h"
#include "base/strings.h"

namespace bitfold {
namespace {

/// In a table, each line reads `| "key": 1, | |`.
std::string_view without_table_bars(std::string_view line) {
  constexpr std::string_view kFrame = "| \t";
  if (!trim(line).starts_with('|')) return line;
  const bool is_rule = line.find_first_not_of("| \t:-") == line.npos;
  if (is_rule) return {};
  return line.substr(0, line.find_last_not_of(kFrame) + 1).substr(line.find_first_not_of(kFrame));
}

void drop_last_comma(std::string& json) {
  const size_t last = json.find_last_not_of(" \t\n");
  if (last != json.npos && json[last] == ',') json[last] = ' ';
}

std::string tidied(std::string_view text) {
  std::string json;
  json.reserve(text.size() + 1);
  while (!text.empty()) {
    const size_t length = std::min(text.find('\n'), text.size());
    const std::string_view line = without_table_bars(text.substr(0, length));
    text.remove_prefix(std::min(length + 1, text.size()));
    const std::string_view content = trim(line);
    if (content.starts_with('}') || content.starts_with(']')) drop_last_comma(json);
    if (!content.starts_with("```") && !content.starts_with("//")) json += line;
    json += '\n';
  }
  return json;
}

}  // namespace

JsonView read_pasted_json(const fs::path& path) {
  const std::string json = tidied(read_json_text(path));
  return JsonView::parse(json, path.string());
}

}  // namespace bitfold
