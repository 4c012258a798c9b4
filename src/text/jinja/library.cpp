// Arguments, tests and global functions.
#include "text/jinja/library.h"

#include <algorithm>
#include <ctime>

#include <fmt/core.h>

#include "text/jinja/letter_case.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

template <Kind... Kinds>
Value is_one_of(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return (subject.is(Kinds) || ...);
}

template <bool Wanted>
Value is_boolean(const Value& subject, const Arguments& arguments) {
  return is_one_of<Kind::Boolean>(subject, arguments).truth() && subject.truth() == Wanted;
}

template <Operator Relation>
Value is_related(const Value& subject, const Arguments& arguments) {
  return apply(Relation, subject, arguments.only("other"));
}

template <int Remainder>
Value has_parity(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return apply(Operator::Modulo, subject, 2) == Remainder;
}

template <Case Wanted>
Value has_case(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return is_in_case(to_string(subject).text(), Wanted);
}

Value is_defined(const Value& subject, const Arguments& arguments) {
  return !is_one_of<Kind::Undefined>(subject, arguments).truth();
}

Value is_sequence(const Value& subject, const Arguments& arguments) {
  return is_one_of<Kind::Undefined, Kind::String, Kind::Dict>(subject, arguments).truth() ||
         subject.is_indexed();
}

Value is_iterable(const Value& subject, const Arguments& arguments) {
  return is_sequence(subject, arguments).truth() || subject.is(Kind::View) || subject.is(Kind::Generator) ||
         subject.is(Kind::Loop);
}

Value is_divisible(const Value& subject, const Arguments& arguments) {
  return apply(Operator::Modulo, subject, arguments.only("num")) == 0;
}

Value is_same(const Value& subject, const Arguments& arguments) {
  const Value other = arguments.only("other");
  if (subject.kind() != other.kind()) return false;
  if (!subject.is_whole() && !subject.is(Kind::None)) {
    fail_unsupported(fmt::format("\"sameas\" with {}", subject.kind_name()));
  }
  return subject == other;
}

Value make_range(const Value& /*nothing*/, const Arguments& arguments) {
  constexpr size_t kLongestRange = 100'000;  // as in Jinja's sandbox
  auto [start, stop, step] = arguments.bind({{"start"}, {"stop", 0}, {"step", 1}});
  if (arguments.positional.size() == 1) std::swap(start, stop);
  const int64_t end = stop.integer();
  const int64_t stride = step.integer();
  if (stride == 0) fail("the range's step is zero");
  Items numbers;
  for (int64_t number = start.integer(); stride > 0 ? number < end : number > end;) {
    if (numbers.size() == kLongestRange) fail_limit("makes a range of", kLongestRange, "numbers");
    numbers.emplace_back(number);
    if (__builtin_add_overflow(number, stride, &number)) break;
  }
  return Value(std::move(numbers), Kind::Range);
}

Value make_dict(const Value& /*nothing*/, const Arguments& arguments) {
  const auto [source] = Arguments{arguments.positional}.bind({{"source", Value(Items())}});
  const Value pairs = source.is(Kind::Dict) ? Value(pairs_of(source)) : source.listed();
  Members members;
  for (const Value& pair : pairs.items()) {
    if (!pair.is_indexed() || pair.length() != 2) pair.reject("a key with its value");
    set_member(members, pair.items()[0], pair.items()[1]);
  }
  for (const auto& [name, value] : arguments.named) set_member(members, name, value);
  return Value(std::move(members));
}

Value raise_exception(const Value& /*nothing*/, const Arguments& arguments) {
  throw Failure{
      "the template refuses these messages: " + quoted(to_string(arguments.only("message")).bytes()),
      "change them to suit it"};
}

Value strftime_now(const Value& /*nothing*/, const Arguments& arguments) {
  std::array<char, 1024> buffer{};
  Budget::spend(buffer.size());
  const Value given = arguments.only("format");
  const std::string format(given.text());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  const size_t length = std::strftime(buffer.data(), buffer.size(), format.c_str(), &local);
  if (length == 0 && !format.empty()) fail_unsupported("the date format " + quoted(format));
  return TracedText(Text(Utf8Assembler().push({buffer.data(), length}, true)),
                    !given.traced().foreign().empty());
}

const Builtins& functions() {
  static const Builtins table = {{"dict", make_dict},
                                 {"namespace", make_dict},
                                 {"raise_exception", raise_exception},
                                 {"range", make_range},
                                 {"strftime_now", strftime_now},
                                 {"cycler", nullptr},
                                 {"joiner", nullptr},
                                 {"lipsum", nullptr}};
  return table;
}

}  // namespace

void Arguments::bind(std::span<const Parameter> parameters, std::span<Value> values) const {
  Budget::spend(parameters.size());
  if (positional.size() > parameters.size()) fail("the call has too many arguments");
  for (const auto& [name, value] : named) {
    const auto open = parameters.subspan(positional.size());
    if (std::ranges::count(open, name.bytes(), &Parameter::name) == 0) {
      fail("the call cannot take the argument " + quoted(name.bytes()));
    }
  }
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    const Value* given = i < positional.size() ? &positional[i]
                         : named.empty()       ? nullptr
                                               : find_member(named, name);
    if (given == nullptr && !fallback) fail("the call lacks the argument " + quoted(name));
    values[i] = given != nullptr ? *given : *fallback;
  }
}

Arguments Arguments::after(size_t count) const {
  if (positional.size() < count) fail("the call has too few arguments");
  Budget::spend(positional.size() + named.size());
  return {Items(positional.begin() + static_cast<ptrdiff_t>(count), positional.end()), named};
}

Builtin find_builtin(const Builtins& builtins, std::string_view name) {
  Budget::spend();
  const auto found = builtins.find(name);
  return found == builtins.end() ? nullptr : found->second;
}

bool apply_test(std::string_view name, const Value& subject, const Arguments& arguments) {
  static const Builtins tests = {
      {"boolean", is_one_of<Kind::Boolean>},
      {"callable", is_one_of<Kind::Undefined, Kind::Loop, Kind::Method, Kind::Function, Kind::Macro>},
      {"defined", is_defined},
      {"divisibleby", is_divisible},
      {"even", has_parity<0>},
      {"false", is_boolean<false>},
      {"float", is_one_of<Kind::Float>},
      {"in", is_related<Operator::In>},
      {"integer", is_one_of<Kind::Integer>},
      {"iterable", is_iterable},
      {"lower", has_case<Case::Lower>},
      {"mapping", is_one_of<Kind::Dict>},
      {"none", is_one_of<Kind::None>},
      {"number", is_one_of<Kind::Boolean, Kind::Integer, Kind::Float>},
      {"odd", has_parity<1>},
      {"sameas", is_same},
      {"sequence", is_sequence},
      {"string", is_one_of<Kind::String>},
      {"true", is_boolean<true>},
      {"undefined", is_one_of<Kind::Undefined>},
      {"upper", has_case<Case::Upper>},
      {"==", is_related<Operator::Equal>},
      {"eq", is_related<Operator::Equal>},
      {"equalto", is_related<Operator::Equal>},
      {"!=", is_related<Operator::NotEqual>},
      {"ne", is_related<Operator::NotEqual>},
      {"<", is_related<Operator::Less>},
      {"lt", is_related<Operator::Less>},
      {"lessthan", is_related<Operator::Less>},
      {"<=", is_related<Operator::LessOrEqual>},
      {"le", is_related<Operator::LessOrEqual>},
      {">", is_related<Operator::Greater>},
      {"gt", is_related<Operator::Greater>},
      {"greaterthan", is_related<Operator::Greater>},
      {">=", is_related<Operator::GreaterOrEqual>},
      {"ge", is_related<Operator::GreaterOrEqual>}};
  const Builtin test = find_builtin(tests, name);
  if (test == nullptr) fail_unsupported("the test " + quoted(name));
  return test(subject, arguments).truth();
}

bool has_function(std::string_view name) { return functions().contains(name); }

Value call_function(std::string_view name, const Arguments& arguments) {
  const Builtin function = find_builtin(functions(), name);
  if (function == nullptr) fail_unsupported("the function " + quoted(name));
  return function({}, arguments);
}

Items pairs_of(const Value& dict) {
  Items pairs;
  pairs.reserve(dict.members().size());
  for (const auto& [key, member] : dict.members()) pairs.emplace_back(Items{key, member}, Kind::Tuple);
  return pairs;
}

}  // namespace bitfold::jinja
