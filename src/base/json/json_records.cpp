#include "base/json/json_records.h"

#include <algorithm>

#include <fmt/core.h>

#include "base/json/json_limits.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kSpace = " \t\n";
constexpr std::string_view kSeparators = " \t\n,";

std::string_view after(std::string_view characters, std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// The value that `text` starts with, going by quotes and brackets alone. All of it, if they never close.
std::string_view first_value(std::string_view text) {
  size_t depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool closes = text[i] == ']' || text[i] == '}';
    if (depth == 0 && i > 0 && (closes || kSeparators.find(text[i]) != text.npos)) return text.substr(0, i);
    if (text[i] == '"')
      i = closing_quote(text, i);
    else if (text[i] == '[' || text[i] == '{')
      ++depth;
    else if (closes && depth > 1)
      --depth;
    else if (closes)
      return text.substr(0, i + 1);
  }
  return text;
}

}  // namespace

bool looks_like_json_records(std::string_view text) {
  text = after(kSpace, text);
  const std::string_view value = first_value(text);
  const std::string_view rest = text.substr(value.size());
  if (text.starts_with('[')) {
    const std::string_view item = after(kSpace, text.substr(1));
    // Only the start of a large array is looked at, so that one that is cut short gets its error.
    if (item.starts_with('{')) return after(kSpace, item.substr(1)).starts_with('"');
    return item.starts_with('"') && trim(rest).empty();
  }
  const std::string_view line_end = after(" \t,", rest);
  return text.starts_with('{') && after(kSpace, text.substr(1)).starts_with('"') &&
         (line_end.empty() || line_end.starts_with('\n') || line_end.starts_with('{'));
}

void for_each_json_record(std::string_view text, const std::string& origin,
                          FunctionRef<void(const JsonView&)> visit) {
  std::string_view rest = after(kSpace, text);
  std::string_view uncounted = text;
  size_t line = 1;
  const auto place = [&] {
    line += std::ranges::count(uncounted.substr(0, rest.begin() - uncounted.begin()), '\n');
    uncounted.remove_prefix(rest.begin() - uncounted.begin());
    return fmt::format("{}, line {}", origin, line);
  };
  const bool is_array = rest.starts_with('[');
  rest.remove_prefix(is_array ? 1 : 0);
  while (!(rest = after(kSeparators, rest)).empty() && !(is_array && rest.starts_with(']'))) {
    const std::string_view record = first_value(rest);
    visit(JsonView::parse(record, place()));
    rest.remove_prefix(record.size());
  }
  if (is_array && trim(rest) != "]") {
    throw Error(place(), rest.empty() ? "its array is cut short" : "there is more after its array",
                "correct the file, or download it again");
  }
}

}  // namespace bitfold
