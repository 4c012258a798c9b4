#include "text/jinja/template.h"

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/unsupported.h"
#include "text/jinja/interpreter.h"
#include "text/unicode.h"

namespace bitfold::jinja {
namespace {

std::string_view checked_utf8(std::string_view text, std::string_view what) {
  if (const auto offset = find_invalid_utf8(text)) {
    throw Failure{fmt::format("{} is not valid UTF-8 at byte {}", what, *offset), "convert it to UTF-8"};
  }
  return text;
}

Value foreign_string(std::string_view text) {
  return TracedText(Text(checked_utf8(text, "a variable")), /*is_foreign=*/true);
}

Value to_value(const Json& json, const OwnStrings& own, size_t& depth) {
  const Descent descent(depth, kMaxDepth);
  if (json.is_string()) return foreign_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    Items items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(to_value(item, own, depth));
    return Value(std::move(items));
  }
  if (!json.is_object()) return nullptr;
  Members members;
  members.reserve(json.size());
  for (const auto& [key, member] : json.get_ref<const Json::object_t&>()) {
    Value value = to_value(member, own, depth);
    if (key == "role" && member.is_string() && std::ranges::count(own.roles, value.bytes()) > 0)
      value = value.bytes();
    members.emplace_back(foreign_string(key), std::move(value));
  }
  return Value(std::move(members));
}

/// Runs `work`, which keeps a line number up to date, and makes an Error of its Failure.
template <class Work>
auto with_place(const std::string& origin, const Work& work) {
  size_t line = 0;
  try {
    return work(line);
  } catch (const Failure& failure) {
    const std::string place = line == 0 ? origin : fmt::format("{}, line {}", origin, line);
    if (failure.is_unsupported) throw Unsupported(place, failure.cause, failure.fix);
    throw Error(place, failure.cause, failure.fix);
  }
}

}  // namespace

Template::Template(std::string_view source, std::string origin) : origin_(std::move(origin)) {
  body_ = with_place(origin_, [&](size_t& line) {
    if (source.size() > kMaxSourceBytes) fail_limit("has", kMaxSourceBytes, "bytes");
    return std::make_shared<const Body>(parse(checked_utf8(source, "the template"), line));
  });
}

Rendering Template::render(const Json& variables, const OwnStrings& own) const {
  return with_place(origin_, [&](size_t& line) {
    const Budget budget;
    size_t depth = 0;
    Members all = to_value(variables, own, depth).members();
    // Appended without a search, which a hostile config would make quadratic. The first of two names wins.
    for (const auto& [name, text] : own.variables)
      all.emplace_back(std::string_view(name), checked_utf8(text, "a variable"));
    const TracedText out = interpret(*body_, std::move(all), line);
    return Rendering{std::string(out.bytes()), {out.foreign().begin(), out.foreign().end()}};
  });
}

}  // namespace bitfold::jinja
