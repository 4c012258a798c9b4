#include <algorithm>

#include "base/strings.h"
#include "text/jinja/letter_case.h"
#include "text/jinja/library.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"
#include "text/jinja/python_text.h"

namespace bitfold::jinja {
namespace {

using Kind = Value::Kind;

/// A copy to work on, which is paid for.
Items items_of(const Value& subject) {
  const Value list = subject.listed();
  Budget::spend(list.length());
  return list.items();
}

/// What the filters call an attribute is a path such as "function.name". None leads to the item itself.
Value follow(Value item, const Value& path, const Value& fallback = nullptr) {
  if (path.is(Kind::None)) return item;
  if (!path.is(Kind::String)) return get_item(item, path);
  for (const std::string_view part : split(path.text(), ".", kAll, Side::Left)) {
    const std::optional<int64_t> index = parse_integer(part);
    item = get_item(item, index && *index >= 0 ? Value(*index) : part);
    if (item.is(Kind::Undefined) && !fallback.is(Kind::None)) item = fallback;
  }
  return item;
}

/// Each item after the key that it is ordered by.
Members keyed(const Value& subject, const Value& path, const Value& case_sensitive) {
  Members entries;
  for (const Value& item : items_of(subject)) {
    const Value key = follow(item, path);
    entries.emplace_back(
        key.is(Kind::String) && !case_sensitive.truth() ? to_case(key.traced(), Case::Lower) : key, item);
  }
  return entries;
}

Value in_order(const Members& entries, bool descending) {
  Items items;
  items.reserve(entries.size());
  for (const auto& [key, item] : sorted_by_key(entries, descending)) items.push_back(item);
  return Value(std::move(items));
}

Value sorted(const Value& subject, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.bind({{"reverse", false}, {"case_sensitive", false}, {"attribute", nullptr}});
  if (path.is(Kind::String) && contains(path.text(), ",")) fail_unsupported("sorting by several attributes");
  return in_order(keyed(subject, path, case_sensitive), reverse.truth());
}

Value sorted_pairs(const Value& dict, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] =
      arguments.bind({{"case_sensitive", false}, {"by", "key"}, {"reverse", false}});
  if (by != "key" && by != "value") fail("a dict is sorted by key or by value");
  return in_order(keyed(Value(pairs_of(dict)), by == "key" ? 0 : 1, case_sensitive), reverse.truth());
}

Members keyed_as_asked(const Value& subject, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.bind({{"case_sensitive", false}, {"attribute", nullptr}});
  return keyed(subject, path, case_sensitive);
}

template <Operator Beats>
Value extreme(const Value& subject, const Arguments& arguments) {
  const Members entries = keyed_as_asked(subject, arguments);
  const auto best = std::ranges::min_element(
      entries, [](const auto& a, const auto& b) { return apply(Beats, a.first, b.first).truth(); });
  return best == entries.end() ? Value() : best->second;
}

Value without_repeats(const Value& subject, const Arguments& arguments) {
  Items seen;
  Items kept;
  for (const auto& [key, item] : keyed_as_asked(subject.listed_lazily(), arguments)) {
    if (std::ranges::find(seen, key) != seen.end()) continue;
    seen.push_back(key);
    kept.push_back(item);
  }
  return Value::generator(std::move(kept));
}

Value listed(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return subject.listed();
}

Value first_item(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  return get_item(subject.listed_lazily(), 0);
}

Value last_item(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  if (subject.is(Kind::Generator)) subject.reject("something with a length");
  return get_item(subject.is(Kind::String) ? subject : subject.listed(), -1);
}

Value reversed(const Value& subject, const Arguments& arguments) {
  arguments.require_none();
  if (subject.is(Kind::String)) return get_slice(subject, nullptr, nullptr, -1);
  Items items = items_of(subject);
  std::ranges::reverse(items);
  return subject.is(Kind::Generator) ? Value(std::move(items)) : Value::generator(std::move(items));
}

Value pairs(const Value& dict, const Arguments& arguments) {
  arguments.require_none();
  return Value::generator(dict.is(Kind::Undefined) ? Items() : pairs_of(dict));
}

Value joined(const Value& subject, const Arguments& arguments) {
  const auto [separator, path] = arguments.bind({{"d", ""}, {"attribute", nullptr}});
  TracedText out;
  bool is_first = true;
  for (const Value& item : items_of(subject)) {
    if (!std::exchange(is_first, false)) print(separator, out);
    print(follow(item, path), out);
  }
  return out;
}

Value summed(const Value& subject, const Arguments& arguments) {
  auto [path, total] = arguments.bind({{"attribute", nullptr}, {"start", 0}});
  for (const Value& item : items_of(subject)) total = apply(Operator::Add, total, follow(item, path));
  return total;
}

/// As in Jinja, `map` and the four that select take anything false, none included, as empty.
Items items_if_true(const Value& subject) {
  return subject.truth() ? items_of(subject.listed_lazily()) : Items();
}

Value mapped(const Value& subject, const Arguments& arguments) {
  Items items = items_if_true(subject);
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.bind({{"attribute"}, {"default", nullptr}});
    for (Value& item : items) item = follow(item, path, fallback);
  } else {
    const std::string_view filter = arguments.positional[0].bytes();
    if (filter == "map") fail_unsupported("mapping \"map\"");  // the one way for a filter to recurse
    const Arguments rest = arguments.after(1);
    for (Value& item : items) item = apply_filter(filter, item, rest);
  }
  return Value::generator(std::move(items));
}

template <bool Kept, bool ByAttribute>
Value selected(const Value& subject, const Arguments& arguments) {
  const Arguments test = arguments.after(ByAttribute ? 1 : 0);
  const Arguments rest = test.after(test.positional.empty() ? 0 : 1);
  Items items = items_if_true(subject);
  std::erase_if(items, [&](const Value& item) {
    const Value tested = ByAttribute ? follow(item, arguments.positional[0]) : item;
    return Kept !=
           (test.positional.empty() ? tested.truth() : apply_test(test.positional[0].bytes(), tested, rest));
  });
  return Value::generator(std::move(items));
}

}  // namespace

const Builtins& sequence_filters() {
  static const Builtins filters = {{"dictsort", sorted_pairs},
                                   {"first", first_item},
                                   {"items", pairs},
                                   {"join", joined},
                                   {"last", last_item},
                                   {"list", listed},
                                   {"map", mapped},
                                   {"max", extreme<Operator::Greater>},
                                   {"min", extreme<Operator::Less>},
                                   {"reject", selected<false, false>},
                                   {"rejectattr", selected<false, true>},
                                   {"reverse", reversed},
                                   {"select", selected<true, false>},
                                   {"selectattr", selected<true, true>},
                                   {"sort", sorted},
                                   {"sum", summed},
                                   {"unique", without_repeats}};
  return filters;
}

}  // namespace bitfold::jinja
