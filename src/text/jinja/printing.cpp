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

void print_float(double real, TracedText& out) {
  Budget::spend(kStepsToFormat);
  // fmt gives the shortest digits, and turns to an exponent where Python does.
  const std::string digits = std::isnan(real) ? "nan" : fmt::format("{}", real);
  out += digits;
  if (digits.find_first_of(".en") == std::string::npos) out += ".0";
}

std::string hex_escape(std::string_view prefix, char32_t number, int digits) {
  Budget::spend(kStepsToFormat);
  return fmt::format("{}{:0{}x}", prefix, static_cast<uint32_t>(number), digits);
}

/// `short_escapes` are the control characters that have a letter. `escape_other` spells any other character,
/// or gives nothing for one that stands as it is.
template <class EscapeOther>
void print_quoted(const Value& string, char quote, std::string_view short_escapes, TracedText& out,
                  const EscapeOther& escape_other) {
  constexpr std::string_view kLetters = "nrtbf";
  const TracedText& source = string.traced();
  Budget::spend(source.bytes().size() / 2);
  out += quote;
  for (std::string_view text = string.text(); !text.empty();) {
    const std::string_view spelled = first_character(text);
    const char32_t character = pop_front(text);
    std::string escape;
    if (spelled[0] == quote || character == '\\') {
      escape = {'\\', spelled[0]};
    } else if (character < ' ' && contains(short_escapes, spelled)) {
      escape = {'\\', kLetters[short_escapes.find(spelled)]};
    } else {
      escape = escape_other(character);
    }
    out.append_as(escape.empty() ? spelled : escape, source, spelled);
  }
  out += quote;
}

void print_string_repr(const Value& string, TracedText& out) {
  const char quote = contains(string.bytes(), "'") && !contains(string.bytes(), "\"") ? '"' : '\'';
  if (string.is_markup()) out += "Markup(";
  print_quoted(string, quote, "\n\r\t", out, [](char32_t character) {
    if (is_printable(character)) return std::string();
    const int digits = character <= 0xFF ? 2 : character <= 0xFFFF ? 4 : 8;
    return hex_escape(digits == 2 ? "\\x" : digits == 4 ? "\\u" : "\\U", character, digits);
  });
  if (string.is_markup()) out += ')';
}

void print_repr(const Value& value, TracedText& out) {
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
      return print_string_repr(value, out);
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
  JsonPrinter(const JsonStyle& style, TracedText& out) : style_(style), out_(out) {}

  void print(const Value& value, size_t level) {
    Budget::spend();
    if (value.is(Kind::String)) return print_string(value);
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

  void print_string(const Value& string) {
    print_quoted(string, '"', "\n\r\t\b\f", out_, [&](char32_t character) {
      if (character >= ' ' && (character <= '~' || !style_.ascii_only)) return std::string();
      if (character <= 0xFFFF) return hex_escape("\\u", character, 4);
      return hex_escape("\\u", 0xD800 + ((character - 0x10000) >> 10), 4) +
             hex_escape("\\u", 0xDC00 + (character & 0x3FF), 4);
    });
  }

  void print_object(const Members& members, size_t level) {
    print_each(style_.sort_keys ? sorted_by_key(members) : members, "{}", level, [&](const auto& member) {
      if (member.first.is(Kind::String)) {
        print_string(member.first);
      } else {
        out_ += '"';
        print_scalar(member.first);
        out_ += '"';
      }
      out_ += style_.after_key.traced();
      print(member.second, level + 1);
    });
  }

  template <class Parts, class PrintPart>
  void print_each(const Parts& parts, std::string_view brackets, size_t level, const PrintPart& print_part) {
    out_ += brackets[0];
    for (const auto& part : parts) {
      if (&part != parts.data()) out_ += style_.after_item.traced();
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
    for (size_t i = 0; i < level; ++i) out_ += style_.indent->traced();
  }

  const JsonStyle& style_;
  TracedText& out_;
};

const Value& value_to_format(const Items& values, size_t index) {
  if (index >= values.size()) fail("the format has more fields than values");
  return values[index];
}

/// Moves `rest`, which is the end of `pattern`, into `out` up to the first of `marks`. False if it has none.
bool copy_until(const TracedText& pattern, std::string_view& rest, std::string_view marks, TracedText& out) {
  const size_t length = std::min(rest.find_first_of(marks), rest.size());
  Budget::spend(1 + length / kReadBytesPerStep);
  out.append(pattern, rest.substr(0, length));
  rest.remove_prefix(length);
  return !rest.empty();
}

Value to_repr(const Value& value) {
  TracedText text;
  print_repr(value, text);
  return text;
}

}  // namespace

void print(const Value& value, TracedText& out) {
  if (value.is(Kind::String)) {
    out += value.traced();
  } else if (!value.is(Kind::Undefined)) {
    print_repr(value, out);
  }
}

Value to_string(const Value& value) {
  if (value.is(Kind::String)) return value;
  TracedText text;
  print(value, text);
  return text;
}

Value to_markup(const Value& value) {
  return value.is_markup() ? value : Value::markup(escape_html(to_string(value).traced()));
}

Value to_string_like(const Value& host, const Value& value) {
  return host.is_markup() ? to_markup(value) : to_string(value);
}

TracedText to_json(const Value& value, const JsonStyle& style) {
  TracedText json;
  JsonPrinter(style, json).print(value, 0);
  return json;
}

Value format_percent(const Value& pattern, const Items& values) {
  const TracedText& source = pattern.traced();
  TracedText out;
  size_t used = 0;
  for (std::string_view rest = pattern.text(); copy_until(source, rest, "%", out); rest.remove_prefix(2)) {
    const std::string_view field = rest.substr(0, 2);
    if (field == "%%") {
      out.append(source, field.substr(1));
    } else if (field == "%s") {
      print(to_string_like(pattern, value_to_format(values, used++)), out);
    } else if (field == "%r") {
      print(to_string_like(pattern, to_repr(value_to_format(values, used++))), out);
    } else if (field == "%d") {
      print(value_to_format(values, used++).integer(), out);
    } else {
      fail_unsupported("the format " + quoted(rest));
    }
  }
  if (used < values.size()) fail("the format has fewer fields than values");
  return pattern.like(std::move(out));
}

Value format_braces(const Value& pattern, const Items& positional, const Members& named) {
  const TracedText& source = pattern.traced();
  TracedText out;
  size_t used = 0;
  for (std::string_view rest = pattern.text(); copy_until(source, rest, "{}", out);) {
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(source, rest.substr(0, 1));
      rest.remove_prefix(2);
      continue;
    }
    const size_t end = rest.find('}');
    if (end == 0 || end == std::string_view::npos) fail("the format has a lone brace");
    const std::string_view field = rest.substr(1, end - 1);
    const std::optional<int64_t> index = parse_integer(field);
    const Value* value = index || field.empty()
                             ? &value_to_format(positional, index ? static_cast<size_t>(*index) : used++)
                             : find_member(named, field);
    if (value == nullptr) fail_unsupported("the format " + quoted(rest.substr(0, end + 1)));
    print(to_string_like(pattern, *value), out);
    rest.remove_prefix(end + 1);
  }
  return pattern.like(std::move(out));
}

}  // namespace bitfold::jinja
