// Values as text, spelled as Python spells them.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace bitfold::jinja {

/// Python's `str`.
void print(const Value& value, Text& out);
/// The same as a value, which for a string is the string itself.
Value to_string(const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<std::string_view> indent;
  std::string_view after_item = ", ";
  std::string_view after_key = ": ";
};

Text to_json(const Value& value, const JsonStyle& style);

/// Python's `pattern % values`, for `%s`, `%r`, `%d` and `%%`.
Text format_percent(std::string_view pattern, const Items& values);
/// Python's `pattern.format(...)`, for `{}`, `{0}` and `{name}`.
Text format_braces(std::string_view pattern, const Items& positional, const Members& named);

}  // namespace bitfold::jinja
