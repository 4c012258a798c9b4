#include "text/jinja/printing.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/strings.h"
#include "text/jinja/python_text.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

constexpr size_t kStepsToFormat = 4;

void print_float(double real, Text& out) {
  Budget::spend(kStepsToFormat);
  // fmt gives the shortest digits, and turns to an exponent where Python does.
  const std::string digits = std::isnan(real) ? "nan" : fmt::format("{}", real);
  out += digits;
  if (digits.find_first_of(".en") == std::string::npos) out += ".0";
}

void print_hex(std::string_view prefix, char32_t number, int digits, Text& out) {
  Budget::spend(kStepsToFormat);
  out += fmt::format("{}{:0{}x}", prefix, static_cast<uint32_t>(number), digits);
}

/// `short_escapes` are the control characters that have a letter. `print_other` may spell any other character
/// itself, and says whether it did.
template <class PrintOther>
void print_quoted(std::string_view text, char quote, std::string_view short_escapes, Text& out,
                  const PrintOther& print_other) {
  constexpr std::string_view kLetters = "nrtbf";
  Budget::spend(text.size() / 2);
  out += quote;
  while (!text.empty()) {
    const std::string_view spelled = first_character(text);
    const char32_t character = pop_front(text);
    if (spelled[0] == quote || character == '\\') {
      out += {'\\', spelled[0]};
    } else if (character < ' ' && contains(short_escapes, spelled)) {
      out += {'\\', kLetters[short_escapes.find(spelled)]};
    } else if (!print_other(character)) {
      out += spelled;
    }
  }
  out += quote;
}

void print_string_repr(std::string_view text, Text& out) {
  const char quote = contains(text, "'") && !contains(text, "\"") ? '"' : '\'';
  print_quoted(text, quote, "\n\r\t", out, [&](char32_t character) {
    if (is_printable(character)) return false;
    const int digits = character <= 0xFF ? 2 : character <= 0xFFFF ? 4 : 8;
    print_hex(digits == 2 ? "\\x" : digits == 4 ? "\\u" : "\\U", character, digits, out);
    return true;
  });
}

void print_repr(const Value& value, Text& out) {
  Budget::spend();
  std::string_view separator;
  switch (value.kind()) {
    case Kind::Undefined:
      out += "Undefined";
      return;
    case Kind::None:
      out += "None";
      return;
    case Kind::Boolean:
      out += value.truth() ? "True" : "False";
      return;
    case Kind::Integer:
      out += std::to_string(value.integer());
      return;
    case Kind::Float:
      return print_float(value.number(), out);
    case Kind::String:
      return print_string_repr(value.text(), out);
    case Kind::List:
    case Kind::Tuple:
      out += value.is(Kind::List) ? '[' : '(';
      for (const Value& item : value.items()) print_repr(item, out += std::exchange(separator, ", "));
      out += value.is(Kind::List) ? "]" : value.length() == 1 ? ",)" : ")";
      return;
    case Kind::Dict:
      out += '{';
      for (const auto& [key, member] : value.members()) {
        print_repr(key, out += std::exchange(separator, ", "));
        print_repr(member, out += ": ");
      }
      out += '}';
      return;
    default:
      fail_unsupported(fmt::format("printing {}", value.kind_name()));
  }
}

class JsonPrinter {
 public:
  JsonPrinter(const JsonStyle& style, Text& out) : style_(style), out_(out) {}

  void print(const Value& value, size_t level) {
    Budget::spend();
    if (value.is(Kind::String)) return print_string(value.text());
    if (value.is(Kind::Dict)) return print_object(value.members(), level);
    if (!value.is(Kind::List) && !value.is(Kind::Tuple)) return print_scalar(value);
    print_each(value.items(), "[]", level, [&](const Value& item) { print(item, level + 1); });
  }

 private:
  void print_scalar(const Value& value) {
    if (value.is(Kind::None)) {
      out_ += "null";
    } else if (value.is(Kind::Boolean)) {
      out_ += value.truth() ? "true" : "false";
    } else if (!value.is_number()) {
      value.reject("something that JSON can hold");
    } else if (const double real = value.number(); !std::isfinite(real)) {
      out_ += std::isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity";
    } else {
      print_repr(value, out_);
    }
  }

  void print_string(std::string_view text) {
    print_quoted(text, '"', "\n\r\t\b\f", out_, [&](char32_t character) {
      if (character >= ' ' && (character <= '~' || !style_.ascii_only)) return false;
      if (character > 0xFFFF) {
        print_hex("\\u", 0xD800 + ((character - 0x10000) >> 10), 4, out_);
        character = 0xDC00 + (character & 0x3FF);
      }
      print_hex("\\u", character, 4, out_);
      return true;
    });
  }

  void print_object(const Members& members, size_t level) {
    print_each(style_.sort_keys ? sorted_by_key(members) : members, "{}", level, [&](const auto& member) {
      if (member.first.is(Kind::String)) {
        print_string(member.first.text());
      } else {
        out_ += '"';
        print_scalar(member.first);
        out_ += '"';
      }
      out_ += style_.after_key;
      print(member.second, level + 1);
    });
  }

  template <class Parts, class PrintPart>
  void print_each(const Parts& parts, std::string_view brackets, size_t level, const PrintPart& print_part) {
    out_ += brackets[0];
    for (const auto& part : parts) {
      if (&part != parts.data()) out_ += style_.after_item;
      start_line(level + 1);
      print_part(part);
    }
    if (!parts.empty()) start_line(level);
    out_ += brackets[1];
  }

  void start_line(size_t level) {
    if (!style_.indent) return;
    Budget::spend(level);
    out_ += '\n';
    for (size_t i = 0; i < level; ++i) out_ += *style_.indent;
  }

  const JsonStyle& style_;
  Text& out_;
};

const Value& value_to_format(const Items& values, size_t index) {
  if (index >= values.size()) fail("the format has more fields than values");
  return values[index];
}

/// Moves `pattern` up to the first of `marks` into `out`, and says whether there is one.
bool copy_until(std::string_view& pattern, std::string_view marks, Text& out) {
  const size_t length = std::min(pattern.find_first_of(marks), pattern.size());
  Budget::spend(1 + length / kReadBytesPerStep);
  out += pattern.substr(0, length);
  pattern.remove_prefix(length);
  return !pattern.empty();
}

}  // namespace

void print(const Value& value, Text& out) {
  if (value.is(Kind::String)) {
    out += value.bytes();
  } else if (!value.is(Kind::Undefined)) {
    print_repr(value, out);
  }
}

Value to_string(const Value& value) {
  if (value.is(Kind::String)) return value;
  Text text;
  print(value, text);
  return text;
}

Text to_json(const Value& value, const JsonStyle& style) {
  Text json;
  JsonPrinter(style, json).print(value, 0);
  return json;
}

Text format_percent(std::string_view pattern, const Items& values) {
  Text out;
  size_t used = 0;
  for (; copy_until(pattern, "%", out); pattern.remove_prefix(2)) {
    const std::string_view field = pattern.substr(0, 2);
    if (field == "%%") {
      out += '%';
    } else if (field == "%s") {
      print(value_to_format(values, used++), out);
    } else if (field == "%r") {
      print_repr(value_to_format(values, used++), out);
    } else if (field == "%d") {
      print(value_to_format(values, used++).integer(), out);
    } else {
      fail_unsupported("the format " + quoted(pattern));
    }
  }
  if (used < values.size()) fail("the format has fewer fields than values");
  return out;
}

Text format_braces(std::string_view pattern, const Items& positional, const Members& named) {
  Text out;
  for (size_t used = 0; copy_until(pattern, "{}", out);) {
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) {
      out += pattern[0];
      pattern.remove_prefix(2);
      continue;
    }
    const size_t end = pattern.find('}');
    if (end == 0 || end == std::string_view::npos) fail("the format has a lone brace");
    const std::string_view field = pattern.substr(1, end - 1);
    if (const std::optional<int64_t> index = parse_integer(field); index || field.empty()) {
      print(value_to_format(positional, index ? static_cast<size_t>(*index) : used++), out);
    } else if (const Value* value = find_member(named, field)) {
      print(*value, out);
    } else {
      fail_unsupported("the format " + quoted(pattern.substr(0, end + 1)));
    }
    pattern.remove_prefix(end + 1);
  }
  return out;
}

}  // namespace bitfold::jinja
