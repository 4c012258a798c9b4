// Values as text, spelled as Python spells them.
#pragma once

#include <optional>

#include "text/jinja/value.h"

namespace bitfold::jinja {

/// Python's `str`.
void print(const Value& value, TracedText& out);
/// The same as a value, which for a string is the string itself.
Value to_string(const Value& value);
/// The same as markup: escaped for HTML, unless it is markup already.
Value to_markup(const Value& value);
/// The same for joining to the string `host`, which escapes it if it is markup.
Value to_string_like(const Value& host, const Value& value);

/// The options of Python's `json.dumps`.
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<Value> indent;
  Value after_item = ", ";
  Value after_key = ": ";
};

TracedText to_json(const Value& value, const JsonStyle& style);

/// Python's `pattern % values`, for `%s`, `%r`, `%d` and `%%`.
Value format_percent(const Value& pattern, const Items& values);
/// Python's `pattern.format(...)`, for `{}`, `{0}` and `{name}`.
Value format_braces(const Value& pattern, const Items& positional, const Members& named);

}  // namespace bitfold::jinja
