#include "text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "text/jinja/library.h"
#include "text/jinja/printing.h"
#include "text/jinja/python_text.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

void check_overflow(bool overflowed) {
  if (overflowed) fail_unsupported("an integer of more than 64 bits");
}

int64_t power(int64_t base, int64_t exponent) {
  int64_t result = 1;
  for (; exponent > 0; exponent /= 2) {
    Budget::spend();
    if (exponent % 2 == 1) check_overflow(__builtin_mul_overflow(result, base, &result));
    if (exponent > 1) check_overflow(__builtin_mul_overflow(base, base, &base));
  }
  return result;
}

/// Python rounds a quotient down, so a remainder has the divisor's sign.
Value calculate(Operator operation, int64_t left, int64_t right) {
  int64_t result = 0;
  switch (operation) {
    case Operator::Add:
      check_overflow(__builtin_add_overflow(left, right, &result));
      return result;
    case Operator::Subtract:
      check_overflow(__builtin_sub_overflow(left, right, &result));
      return result;
    case Operator::Multiply:
      check_overflow(__builtin_mul_overflow(left, right, &result));
      return result;
    case Operator::Power:
      return power(left, right);
    default:
      if (right == -1) return operation == Operator::Modulo ? 0 : negate(left);
      const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
      if (operation == Operator::Modulo) return left % right + (rounded_up ? right : 0);
      return left / right - (rounded_up ? 1 : 0);
  }
}

Value calculate(Operator operation, double left, double right) {
  constexpr size_t kStepsToDivide = 64;  // fmod takes a round for each bit that the exponents differ by
  switch (operation) {
    case Operator::Add:
      return left + right;
    case Operator::Subtract:
      return left - right;
    case Operator::Multiply:
      return left * right;
    case Operator::Divide:
      return left / right;
    case Operator::Power:
      if (!std::isfinite(std::pow(left, right))) fail("the power is not a finite, real number");
      return std::pow(left, right);
    default:
      Budget::spend(kStepsToDivide);
      const double remainder = std::fmod(left, right);
      const bool rounded_up = remainder != 0 && (remainder < 0) != (right < 0);
      if (operation == Operator::Modulo) return std::copysign(remainder + (rounded_up ? right : 0), right);
      return std::copysign(std::round((left - remainder) / right - (rounded_up ? 1 : 0)), left / right);
  }
}

Value calculate(Operator operation, const Value& left, const Value& right) {
  const bool divides =
      operation == Operator::Divide || operation == Operator::FloorDivide || operation == Operator::Modulo;
  if (divides && !right.truth()) fail("it divides by zero");
  const bool is_fraction =
      operation == Operator::Divide || (operation == Operator::Power && right.number() < 0);
  if (left.is_whole() && right.is_whole() && !is_fraction) {
    return calculate(operation, left.integer(), right.integer());
  }
  return calculate(operation, left.number(), right.number());
}

bool is_joinable(const Value& value) {
  return value.is(Kind::String) || value.is(Kind::List) || value.is(Kind::Tuple);
}

Value concatenate(const Value& left, const Value& right) {
  const TracedText& first = left.traced();
  const TracedText& second = right.traced();
  TracedText text;
  text.reserve(first.bytes().size() + second.bytes().size());
  text += first;
  text += second;
  return text;
}

Value join(const Value& left, const Value& right) {
  if (left.is_markup() || right.is_markup())
    return Value::markup(concatenate(to_markup(left), to_markup(right)));
  if (left.is(Kind::String)) return concatenate(left, right);
  Items items;
  items.reserve(left.length() + right.length());
  for (const Value* part : {&left, &right})
    items.insert(items.end(), part->items().begin(), part->items().end());
  return Value(std::move(items), left.kind());
}

Value repeat(const Value& part, int64_t times) {
  if (!part.truth()) return part;
  TracedText text;
  Items items;
  for (int64_t i = 0; i < times; ++i) {
    Budget::spend();
    if (part.is(Kind::String)) {
      text += part.traced();
    } else {
      items.insert(items.end(), part.items().begin(), part.items().end());
    }
  }
  return part.is(Kind::String) ? part.like(std::move(text)) : Value(std::move(items), part.kind());
}

Value arithmetic(Operator operation, const Value& left, const Value& right) {
  if (left.is_number() && right.is_number()) return calculate(operation, left, right);
  if (operation == Operator::Add && left.kind() == right.kind() && is_joinable(left))
    return join(left, right);
  if (operation == Operator::Multiply && is_joinable(left)) return repeat(left, right.integer());
  if (operation == Operator::Multiply && is_joinable(right)) return repeat(right, left.integer());
  if (operation == Operator::Modulo && left.is(Kind::String)) {
    return format_percent(left, right.is(Kind::Tuple) ? right.items() : Items{right});
  }
  left.require_defined();
  right.require_defined();
  fail(fmt::format("the operator does not apply to {} and {}", left.kind_name(), right.kind_name()));
}

bool holds(const Value& container, const Value& sought) {
  if (container.is(Kind::String))
    return find_first(container.text(), sought.text()) != std::string_view::npos;
  if (container.is(Kind::Dict)) return find_member(container.members(), sought) != nullptr;
  const Value list = container.listed_lazily();
  return std::ranges::find(list.items(), sought) != list.items().end();
}

Value loop_attribute(const Value& loop, const Value& name) {
  const std::string_view wanted = name.bytes();
  const size_t index = loop.position();
  const size_t remaining = loop.length() - index;
  if (wanted == "index0") return index;
  if (wanted == "index") return index + 1;
  if (wanted == "first") return index == 0;
  if (wanted == "last") return remaining == 1;
  if (wanted == "length") return loop.length();
  if (wanted == "revindex") return remaining;
  if (wanted == "revindex0") return remaining - 1;
  if (wanted == "previtem" && index > 0) return loop.items()[index - 1];
  if (wanted == "nextitem" && remaining > 1) return loop.items()[index + 1];
  if (wanted == "depth") return 1;
  if (wanted == "depth0") return 0;
  return Value::undefined(name);
}

/// The positions that a slice takes from `length` elements.
struct Stride {
  Stride(size_t length, const Value& start, const Value& stop, const Value& given_step) {
    const auto size = static_cast<int64_t>(length);
    step = given_step.is(Kind::None) ? 1 : std::clamp(given_step.integer(), -size - 1, size + 1);
    if (step == 0) fail("the slice's step is zero");
    const int64_t lowest = step > 0 ? 0 : -1;
    const int64_t highest = lowest + size;
    const auto bound = [&](const Value& given, int64_t fallback) {
      if (given.is(Kind::None)) return fallback;
      return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
    };
    first = bound(start, step > 0 ? lowest : highest);
    const int64_t distance = step > 0 ? bound(stop, highest) - first : first - bound(stop, lowest);
    count = distance <= 0 ? 0 : (distance - 1) / std::abs(step) + 1;
  }

  int64_t first;
  int64_t step;
  int64_t count;
};

}  // namespace

Value apply(Operator operation, const Value& left, const Value& right) {
  switch (operation) {
    case Operator::Concatenate:
      return concatenate(to_string(left), to_string(right));
    case Operator::Equal:
      return left == right;
    case Operator::NotEqual:
      return left != right;
    case Operator::Less:
      return left.compare(right) < 0;
    case Operator::LessOrEqual:
      return left.compare(right) <= 0;
    case Operator::Greater:
      return left.compare(right) > 0;
    case Operator::GreaterOrEqual:
      return left.compare(right) >= 0;
    case Operator::In:
      return holds(right, left);
    case Operator::NotIn:
      return !holds(right, left);
    default:
      return arithmetic(operation, left, right);
  }
}

Value negate(const Value& number) {
  return number.is_whole() ? calculate(Operator::Subtract, int64_t{0}, number.integer()) : -number.number();
}

Value get_attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (has_method(object, name.bytes())) return Value(Items{object, name}, Kind::Method);
  if (object.is(Kind::Loop)) return loop_attribute(object, name);
  const Value* member = nullptr;
  if (object.is(Kind::Dict)) member = find_member(object.members(), name);
  if (object.is(Kind::Namespace)) member = find_member(object.attributes(), name);
  return member != nullptr ? *member : Value::undefined(name);
}

Value get_item(const Value& object, const Value& key) {
  object.require_defined();
  if (object.is(Kind::Dict)) {
    if (const Value* member = find_member(object.members(), key)) return *member;
  }
  if (key.is(Kind::String)) return get_attribute(object, key);
  if (!key.is_whole() || !(object.is_indexed() || object.is(Kind::String))) return {};
  const auto length = static_cast<int64_t>(object.length());
  const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (object.is_indexed()) return object.items()[index];
  const std::string_view text = object.text();
  return object.part(first_character(text.substr(character_offset(text, index))));
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_indexed() && !object.is(Kind::String)) object.reject("a list or a string");
  const Stride stride(object.length(), start, stop, step);
  if (object.is(Kind::String) && stride.step == 1) {
    const std::string_view rest = object.text().substr(character_offset(object.bytes(), stride.first));
    return object.part(rest.substr(0, character_offset(rest, stride.count)));
  }
  const Value list = object.listed();
  Items taken;
  taken.reserve(stride.count);
  for (int64_t i = 0; i < stride.count; ++i) taken.push_back(list.items()[stride.first + i * stride.step]);
  if (object.is_indexed()) return Value(std::move(taken), object.kind());
  TracedText text;
  for (const Value& character : taken) text += character.traced();
  return object.like(std::move(text));
}

}  // namespace bitfold::jinja
