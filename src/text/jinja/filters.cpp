// The filters that take one value.
#include <charconv>
#include <cmath>

#include <fmt/core.h>

#include "base/strings.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/python_text.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

Value or_default(const Value& subject, const Arguments& arguments) {
  const auto [fallback, if_false] = arguments.bind({{"default_value", ""}, {"boolean", false}});
  return subject.is(Kind::Undefined) || (if_false.truth() && !subject.truth()) ? fallback : subject;
}

Value length(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return subject.length();
}

Value stringified(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return to_string(subject);
}

Value safe(const Value& subject, const Arguments& arguments) {
  return Value::markup(stringified(subject, arguments));
}

Value escaped(const Value& subject, const Arguments& arguments) {
  return to_markup(stringified(subject, arguments));
}

template <Case Wanted>
Value cased(const Value& subject, const Arguments& arguments) {
  const Value text = stringified(subject, arguments);
  return (Wanted == Case::JinjaTitle ? text.plain() : text).like(to_case(text.traced(), Wanted));
}

Value trimmed(const Value& subject, const Arguments& arguments) {
  return call_method("strip", to_string(subject), arguments);
}

Value replaced(const Value& subject, const Arguments& arguments) {
  const auto [old, replacement, most] = arguments.bind({{"old"}, {"new"}, {"count", nullptr}});
  return call_method("replace", to_string(subject).plain(),
                     {{to_string(old), to_string(replacement), most.is(Kind::None) ? -1 : most}});
}

Value formatted(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty()) fail_unsupported("\"format\" with named values");
  return format_percent(to_string(subject), arguments.positional);
}

/// An indent is given as text, or as a number of spaces.
Value indent_of(const Value& width) {
  if (width.is_markup()) fail_unsupported("an indent that is marked safe");
  return width.is(Kind::String) ? width : apply(Operator::Multiply, " ", width);
}

Value indented(const Value& subject, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.bind({{"width", 4}, {"first", false}, {"blank", false}});
  const Value indent = indent_of(width);
  TracedText text = subject.traced();
  text += '\n';
  TracedText out;
  for (const std::string_view line : split_lines(text.bytes(), false)) {
    const bool is_first = line.data() == text.bytes().data();
    if (!is_first) out += '\n';
    if (is_first ? first.truth() : blank.truth() || !line.empty()) out += indent.traced();
    out.append(text, line);
  }
  return subject.like(std::move(out));
}

/// transformers' own filter, which unlike Jinja's neither escapes HTML nor sorts keys.
Value as_json(const Value& subject, const Arguments& arguments) {
  const auto [ascii_only, width, separators, sort_keys] = arguments.bind(
      {{"ensure_ascii", false}, {"indent", nullptr}, {"separators", nullptr}, {"sort_keys", false}});
  JsonStyle style{.ascii_only = ascii_only.truth(), .sort_keys = sort_keys.truth()};
  const Value indent = width.is(Kind::None) ? width : indent_of(width);
  if (!indent.is(Kind::None)) {
    style.indent = indent;
    style.after_item = ",";
  }
  if (!separators.is(Kind::None)) {
    if (!separators.is_indexed() || separators.length() != 2) separators.reject("two separators");
    for (const Value& separator : separators.items()) {
      if (!separator.is(Kind::String) || separator.is_markup()) separator.reject("a plain string");
    }
    style.after_item = separators.items()[0];
    style.after_key = separators.items()[1];
  }
  return to_json(subject, style);
}

/// As Python would read a string; none if it is no number.
Value as_number(const Value& subject) {
  subject.require_defined();
  if (!subject.is(Kind::String)) return subject.is_number() ? subject : nullptr;
  std::string_view digits = strip(subject.text(), Side::Both);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  if (const std::optional<int64_t> whole = parse_integer(digits)) return *whole;
  double real = 0;
  const char* end = std::to_address(digits.end());
  const auto [stop, error] = std::from_chars(std::to_address(digits.begin()), end, real);
  return error == std::errc{} && stop == end ? Value(real) : nullptr;
}

Value as_float(const Value& subject, const Arguments& arguments) {
  const auto [fallback] = arguments.bind({{"default", 0.0}});
  const Value number = as_number(subject);
  return number.is_number() ? number.number() : fallback;
}

Value as_integer(const Value& subject, const Arguments& arguments) {
  const auto [fallback, base] = arguments.bind({{"default", 0}, {"base", 10}});
  if (base != 10) fail_unsupported("\"int\" with a base");
  const Value number = as_number(subject);
  if (number.is_whole()) return number.integer();
  if (!number.is_number() || std::isnan(number.number())) return fallback;
  if (std::abs(number.number()) >= 0x1p63) fail_unsupported("an integer of more than 64 bits");
  return static_cast<int64_t>(number.number());
}

Value absolute(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  if (!subject.is_whole()) return std::abs(subject.number());
  return subject.integer() < 0 ? negate(subject) : subject.integer();
}

Value rounded(const Value& subject, const Arguments& arguments) {
  constexpr int64_t kMostDigits = 20;
  constexpr size_t kStepsToRound = 200;
  const auto [precision, method] = arguments.bind({{"precision", 0}, {"method", "common"}});
  const int64_t digits = precision.integer();
  if (digits < 0 || digits > kMostDigits) fail_unsupported(fmt::format("rounding to {} digits", digits));
  Budget::spend(kStepsToRound);
  if (method == "common") {
    if (subject.is_whole()) return subject.integer();
    if (std::abs(subject.number()) >= 0x1p53) return subject;  // it has no fraction, and many digits
    return as_float(Text(fmt::format("{:.{}f}", subject.number(), digits)), {});
  }
  if (method != "ceil" && method != "floor") fail("the method of rounding should be common, ceil or floor");
  const double scale = std::pow(10, digits);
  const double scaled = subject.number() * scale;
  return (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0;  // never minus zero
}

}  // namespace

Value apply_filter(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins filters = {{"abs", absolute},
                                   {"capitalize", cased<Case::Capitalized>},
                                   {"count", length},
                                   {"d", or_default},
                                   {"default", or_default},
                                   {"e", escaped},
                                   {"escape", escaped},
                                   {"float", as_float},
                                   {"format", formatted},
                                   {"indent", indented},
                                   {"int", as_integer},
                                   {"length", length},
                                   {"lower", cased<Case::Lower>},
                                   {"replace", replaced},
                                   {"round", rounded},
                                   {"safe", safe},
                                   {"string", stringified},
                                   {"title", cased<Case::JinjaTitle>},
                                   {"tojson", as_json},
                                   {"trim", trimmed},
                                   {"upper", cased<Case::Upper>}};
  Builtin filter = find_builtin(filters, name);
  if (filter == nullptr) filter = find_builtin(sequence_filters(), name);
  if (filter == nullptr) fail_unsupported("the filter " + quoted(name));
  return filter(subject, arguments);
}

}  // namespace bitfold::jinja
