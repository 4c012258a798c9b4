#include "text/jinja/value.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include <fmt/core.h>

#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

struct Generator {
  Value unread;
  bool is_being_read = false;
};

template <class T>
std::shared_ptr<void> share(T payload) {
  return std::allocate_shared<T>(Metered<T>(), std::move(payload));
}

std::partial_ordering compare_numbers(const Value& left, const Value& right) {
  if (left.is_whole() && right.is_whole()) return left.integer() <=> right.integer();
  const std::partial_ordering rounded = left.number() <=> right.number();
  if (rounded != 0 || left.kind() == right.kind()) return rounded;
  // A large integer may equal a float only once it is rounded.
  const auto exactly = [](const Value& number) {
    return number.is_whole() ? static_cast<long double>(number.integer()) : number.number();
  };
  return exactly(left) <=> exactly(right);
}

bool same_members(const Members& left, const Members& right) {
  return left.size() == right.size() && std::ranges::all_of(left, [&](const auto& member) {
           const Value* other = find_member(right, member.first);
           return other != nullptr && *other == member.second;
         });
}

}  // namespace

Value::Value(double real) : kind_(Kind::Float), scalar_(std::bit_cast<int64_t>(real)) {}

Value::Value(TracedText text) : kind_(Kind::String), payload_(share(std::move(text))) {}

Value::Value(Items items, Kind kind) : kind_(kind) {
  Budget::spend(items.size());
  for (const Value& item : items) contain(item);
  payload_ = share(std::move(items));
}

Value::Value(Members members) : kind_(Kind::Dict) {
  Budget::spend(members.size());
  for (const auto& [key, member] : members) {
    contain(key);
    contain(member);
  }
  payload_ = share(std::move(members));
}

void Value::contain(const Value& part) {
  if (part.depth_ == kMaxDepth) fail_limit("nests values", kMaxDepth, "levels deep");
  depth_ = std::max(depth_, static_cast<uint16_t>(part.depth_ + 1));
}

Value Value::undefined(const Value& name) {
  return name.is(Kind::String) ? name.as(Kind::Undefined, 0) : Value();
}

Value Value::generator(Items items) {
  const Value list(std::move(items));
  Value value = list.as(Kind::Generator, 0);
  value.payload_ = share(Generator{list});
  return value;
}

Value Value::macro(const Statement& definition, size_t scope) {
  return borrowing(const_cast<Statement*>(&definition)).as(Kind::Macro, scope);
}

Value Value::borrowing(void* object) {
  Value value;
  value.payload_ = {std::shared_ptr<void>(), object};
  return value;
}

Value Value::as(Kind kind, size_t scalar) const {
  Value value = *this;
  value.kind_ = kind;
  value.scalar_ = static_cast<int64_t>(scalar);
  return value;
}

std::string_view Value::kind_name() const {
  constexpr std::array kNames = {"an undefined value", "none",   "a boolean",   "an integer", "a float",
                                 "a string",           "a list", "a tuple",     "a range",    "a dict's view",
                                 "a generator",        "a dict", "a namespace", "a loop",     "a method",
                                 "a function",         "a macro"};
  static_assert(kNames.size() == static_cast<size_t>(Kind::Macro) + 1);
  return kNames[static_cast<size_t>(kind_)];
}

void Value::require_defined() const {
  if (is(Kind::Undefined))
    fail((payload_ ? quoted(payload<TracedText>().bytes()) : "a value") + " is undefined");
}

void Value::reject(std::string_view wanted) const {
  require_defined();
  fail(fmt::format("expected {}, but got {}", wanted, kind_name()));
}

int64_t Value::integer() const {
  if (!is_whole()) reject("an integer");
  return scalar_;
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is_whole() ? static_cast<double>(scalar_) : std::bit_cast<double>(scalar_);
}

const Items& Value::items() const {
  if (!has_items() && !is(Kind::Loop) && !is(Kind::Method)) reject("a list");
  return payload<Items>();
}

const Members& Value::members() const {
  if (!is(Kind::Dict)) reject("a dict");
  return payload<Members>();
}

const TracedText& Value::traced() const {
  if (!is(Kind::String) && !is(Kind::Function)) reject("a string");
  Budget::spend(payload<TracedText>().bytes().size() / kCopiedBytesPerStep);
  return payload<TracedText>();
}

std::string_view Value::bytes() const { return traced().bytes(); }

std::string_view Value::text() const {
  const std::string_view text = bytes();
  Budget::spend(text.size() / kReadBytesPerStep);
  return text;
}

Members& Value::attributes() const {
  if (!is(Kind::Namespace)) reject("a namespace");
  return payload<Members>();
}

const Statement& Value::definition() const {
  if (!is(Kind::Macro)) reject("a macro");
  return payload<const Statement>();
}

bool Value::truth() const {
  if (is(Kind::Undefined) || is(Kind::None)) return false;
  if (is_number()) return number() != 0;
  if (is(Kind::String)) return !payload<TracedText>().bytes().empty();
  if (is(Kind::Dict) || is(Kind::View) || is_indexed()) return length() != 0;
  return true;
}

size_t Value::length() const {
  if (is(Kind::Undefined)) return 0;
  if (is(Kind::String)) return count_characters(text());
  if (is(Kind::Dict)) return members().size();
  if (!is_indexed() && !is(Kind::View) && !is(Kind::Loop)) reject("something with a length");
  return items().size();
}

Value Value::listed() const {
  Value list = listed_lazily();
  use_up();
  return list;
}

Value Value::listed_lazily() const {
  if (is(Kind::Generator)) {
    auto& [unread, is_being_read] = payload<Generator>();
    if (std::exchange(is_being_read, true)) fail_unsupported("going on with a generator that is partly read");
    return unread;
  }
  if (has_items()) return as(Kind::List, 0);
  Items visited;
  if (is(Kind::String)) {
    for (std::string_view rest = text(); !rest.empty(); rest.remove_prefix(utf8_length(rest[0]))) {
      visited.push_back(part(first_character(rest)).plain());
    }
  } else if (is(Kind::Dict)) {
    visited.reserve(length());
    for (const auto& [key, member] : members()) visited.push_back(key);
  } else if (!is(Kind::Undefined)) {
    reject("something to loop over");
  }
  return Value(std::move(visited));
}

void Value::use_up() const {
  if (is(Kind::Generator)) payload<Generator>() = {Value(Items())};
}

Value Value::part(std::string_view view) const {
  TracedText text;
  text.append(payload<TracedText>(), view);
  return like(std::move(text));
}

bool Value::operator==(const Value& other) const {
  Budget::spend();
  if (is_number() && other.is_number()) return compare_numbers(*this, other) == 0;
  if (kind_ != other.kind_) return false;
  if (is(Kind::Undefined) || is(Kind::None)) return true;
  if (payload_ == other.payload_) return true;
  if (is(Kind::String) || is(Kind::Function)) {
    return payload<TracedText>().bytes().size() == other.payload<TracedText>().bytes().size() &&
           bytes() == other.bytes();
  }
  if (is(Kind::Dict)) return same_members(members(), other.members());
  if (is(Kind::View)) fail_unsupported("comparing a dict's views");
  return is_indexed() && items() == other.items();
}

std::partial_ordering Value::compare(const Value& other) const {
  Budget::spend();
  if (is_number() && other.is_number()) return compare_numbers(*this, other);
  if (is(Kind::String) && other.is(Kind::String)) return bytes() <=> other.bytes();
  if (kind_ == other.kind_ && (is(Kind::List) || is(Kind::Tuple))) {
    const auto [mine, theirs] = std::ranges::mismatch(items(), other.items());
    if (mine == items().end() || theirs == other.items().end()) return length() <=> other.length();
    return mine->compare(*theirs);
  }
  require_defined();
  other.require_defined();
  fail(fmt::format("{} and {} have no order", kind_name(), other.kind_name()));
}

const Value* find_member(const Members& members, const Value& key) {
  const auto found = std::ranges::find(members, key, &Members::value_type::first);
  return found == members.end() ? nullptr : &found->second;
}

void set_member(Members& members, const Value& key, Value value) {
  if (const Value* member = find_member(members, key)) {
    *const_cast<Value*>(member) = std::move(value);
  } else {
    members.emplace_back(key, std::move(value));
  }
}

// A tree is metered, and stays sound when NaN makes the order inconsistent.
Members sorted_by_key(const Members& entries, bool descending) {
  const auto precedes = [descending](const Value& a, const Value& b) {
    return a != b && (descending ? b.compare(a) : a.compare(b)) < 0;
  };
  std::multimap<Value, Value, decltype(precedes), Metered<std::pair<const Value, Value>>> tree(precedes);
  for (const auto& entry : entries) tree.insert(entry);
  return {tree.begin(), tree.end()};
}

}  // namespace bitfold::jinja
