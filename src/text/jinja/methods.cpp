// The methods of strings, dicts, lists and `loop`.
#include <algorithm>

#include <fmt/core.h>

#include "text/jinja/letter_case.h"
#include "text/jinja/library.h"
#include "text/jinja/printing.h"
#include "text/jinja/python_text.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

std::optional<std::string_view> text_unless_none(const Value& value) {
  return value.is(Kind::None) ? std::nullopt : std::optional(value.text());
}

size_t all_if_negative(const Value& count) { return count.integer() < 0 ? kAll : count.integer(); }

Value parts_of(const Value& text, const Vector<std::string_view>& views) {
  Items parts;
  parts.reserve(views.size());
  for (const std::string_view view : views) parts.push_back(text.part(view));
  return Value(std::move(parts));
}

template <Side Ends>
Value stripped(const Value& text, const Arguments& arguments) {
  return text.part(strip(text.bytes(), Ends, text_unless_none(arguments.bind({{"chars", nullptr}})[0])));
}

template <Side From>
Value split_from(const Value& text, const Arguments& arguments) {
  const auto [separator, most] = arguments.bind({{"sep", nullptr}, {"maxsplit", -1}});
  return parts_of(text, split(text.text(), text_unless_none(separator), all_if_negative(most), From));
}

Value lines(const Value& text, const Arguments& arguments) {
  return parts_of(text, split_lines(text.text(), arguments.bind({{"keepends", false}})[0].truth()));
}

bool has_affix(std::string_view text, Side end, std::string_view affix) {
  return end == Side::Left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side End>
Value has_any_affix(const Value& text, const Arguments& arguments) {
  const Value given = arguments.only("affix");
  return std::ranges::any_of(given.is(Kind::Tuple) ? given.items() : Items{given}, [&](const Value& affix) {
    Budget::spend();
    return has_affix(text.bytes(), End, affix.bytes());
  });
}

template <Side End>
Value without_affix(const Value& text, const Arguments& arguments) {
  const Value affix = arguments.only("affix");
  if (!has_affix(text.bytes(), End, affix.bytes())) return text;
  const size_t length = affix.bytes().size();
  return text.part(text.bytes().substr(End == Side::Left ? length : 0, text.bytes().size() - length));
}

template <Case Wanted>
Value cased(const Value& text, const Arguments& arguments) {
  arguments.require_none();
  return text.like(to_case(text.traced(), Wanted));
}

template <Side From>
Value position_in_text(const Value& text, const Arguments& arguments) {
  const Value part = arguments.only("sub");
  const size_t at = (From == Side::Left ? find_first : find_last)(text.text(), part.text());
  return at == std::string_view::npos ? Value(-1) : count_characters(text.bytes().substr(0, at));
}

Value count_in_text(const Value& text, const Arguments& arguments) {
  const Value part = arguments.only("sub");
  if (part.text().empty()) return text.length() + 1;
  return split(text.text(), part.text(), kAll, Side::Left).size() - 1;
}

Value replaced(const Value& text, const Arguments& arguments) {
  const auto [old, replacement, most] = arguments.bind({{"old"}, {"new"}, {"count", -1}});
  const Value fitted = text.is_markup() ? to_markup(replacement) : replacement;
  return text.like(replace(text.traced(), old.text(), fitted.traced(), all_if_negative(most)));
}

Value joined(const Value& separator, const Arguments& arguments) {
  const Value parts = arguments.only("iterable").listed();
  TracedText out;
  for (const Value& part : parts.items()) {
    Budget::spend();
    if (&part != parts.items().data()) out += separator.traced();
    out += (separator.is_markup() ? to_markup(part) : part).traced();
  }
  return separator.like(std::move(out));
}

Value formatted(const Value& pattern, const Arguments& arguments) {
  return format_braces(pattern, arguments.positional, arguments.named);
}

Value member_or(const Value& dict, const Arguments& arguments) {
  const auto [key, fallback] = arguments.bind({{"key"}, {"default", nullptr}});
  const Value* member = find_member(dict.members(), key);
  return member != nullptr ? *member : fallback;
}

Value view_items(const Value& dict, const Arguments& arguments) {
  arguments.require_none();
  return Value(pairs_of(dict), Kind::View);
}

template <size_t Half>
Value view_half(const Value& dict, const Arguments& arguments) {
  arguments.require_none();
  Items halves;
  halves.reserve(dict.length());
  for (const auto& member : dict.members()) halves.push_back(std::get<Half>(member));
  return Value(std::move(halves), Kind::View);
}

Value copied(const Value& container, const Arguments& arguments) {
  arguments.require_none();
  return container;
}

Value count_in_list(const Value& list, const Arguments& arguments) {
  return std::ranges::count(list.items(), arguments.only("value"));
}

Value position_in_list(const Value& list, const Arguments& arguments) {
  const auto found = std::ranges::find(list.items(), arguments.only("value"));
  if (found == list.items().end()) fail("the value is not in the list");
  return found - list.items().begin();
}

Value cycle(const Value& loop, const Arguments& arguments) {
  if (arguments.positional.empty()) fail("the call has too few arguments");
  return arguments.positional[loop.position() % arguments.positional.size()];
}

Builtin find_method(const Value& receiver, std::string_view name) {
  static const Builtins of_strings = {{"capitalize", cased<Case::Capitalized>},
                                      {"count", count_in_text},
                                      {"endswith", has_any_affix<Side::Right>},
                                      {"find", position_in_text<Side::Left>},
                                      {"format", formatted},
                                      {"join", joined},
                                      {"lower", cased<Case::Lower>},
                                      {"lstrip", stripped<Side::Left>},
                                      {"removeprefix", without_affix<Side::Left>},
                                      {"removesuffix", without_affix<Side::Right>},
                                      {"replace", replaced},
                                      {"rfind", position_in_text<Side::Right>},
                                      {"rsplit", split_from<Side::Right>},
                                      {"rstrip", stripped<Side::Right>},
                                      {"split", split_from<Side::Left>},
                                      {"splitlines", lines},
                                      {"startswith", has_any_affix<Side::Left>},
                                      {"strip", stripped<Side::Both>},
                                      {"title", cased<Case::Title>},
                                      {"upper", cased<Case::Upper>}};
  static const Builtins of_dicts = {{"copy", copied},
                                    {"get", member_or},
                                    {"items", view_items},
                                    {"keys", view_half<0>},
                                    {"values", view_half<1>}};
  static const Builtins of_lists = {{"copy", copied}, {"count", count_in_list}, {"index", position_in_list}};
  if (receiver.is(Kind::String)) return find_builtin(of_strings, name);
  if (receiver.is(Kind::Dict)) return find_builtin(of_dicts, name);
  if (receiver.is_indexed()) return find_builtin(of_lists, name);
  return receiver.is(Kind::Loop) && name == "cycle" ? cycle : nullptr;
}

}  // namespace

bool has_method(const Value& receiver, std::string_view name) {
  return find_method(receiver, name) != nullptr;
}

Value call_method(std::string_view name, const Value& receiver, const Arguments& arguments) {
  const Builtin method = find_method(receiver, name);
  if (method == nullptr)
    fail_unsupported(fmt::format("the method {} of {}", quoted(name), receiver.kind_name()));
  return method(receiver, arguments);
}

}  // namespace bitfold::jinja
