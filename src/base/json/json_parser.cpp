// RapidJSON's reader, which knows Python's `NaN` and `Infinity`, builds our Json.
#include <algorithm>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <unordered_map>

#include <fmt/core.h>

// RapidJSON 1.1 finds that its stack is still empty by adding to a null pointer.
#ifdef __clang__
#pragma clang attribute push(__attribute__((no_sanitize("pointer-overflow"))), apply_to = function)
#endif
#include <rapidjson/error/en.h>
#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>
#ifdef __clang__
#pragma clang attribute pop
#endif

#include "base/files/model_file.h"
#include "base/json/json.h"
#include "base/json/json_limits.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

template <class Integer>
std::optional<Integer> whole_number(std::string_view spelling) {
  Integer value = 0;
  const char* end = std::to_address(spelling.end());
  const auto [stop, error] = std::from_chars(std::to_address(spelling.begin()), end, value);
  return error == std::errc{} && stop == end ? std::optional(value) : std::nullopt;
}

// NOLINTBEGIN(readability-identifier-naming): the reader calls these by name
class Builder : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Builder> {
 public:
  Json result() { return std::move(open_.front().values.front()); }
  /// Why the builder stopped the reader, if it did.
  std::string_view objection() const { return objection_; }

  bool Null() { return add(nullptr); }
  bool Bool(bool value) { return add(value); }

  /// The reader's own conversion does not always give the nearest double.
  bool RawNumber(const char* start, size_t length, bool /*copy*/) {
    const std::string spelling(start, length);
    if (const auto whole = whole_number<uint64_t>(spelling)) return add(*whole);
    if (const auto whole = whole_number<int64_t>(spelling)) return add(*whole);
    static locale_t plain_locale = newlocale(LC_ALL_MASK, "C", nullptr);
    char* stop = nullptr;
    const double real = strtod_l(spelling.c_str(), &stop, plain_locale);
    const bool is_literal = spelling == "NaN" || spelling == "Infinity" || spelling == "-Infinity";
    return (std::isfinite(real) && *stop == '\0') || is_literal ? add(real) : object_to("an invalid number");
  }

  bool String(const char* start, size_t length, bool /*copy*/) {
    return is_text({start, length}) && add(std::string(start, length));
  }

  bool Key(const char* start, size_t length, bool /*copy*/) {
    return is_text(open_.back().keys.emplace_back(start, length));
  }

  bool StartArray() { return descend(); }
  bool StartObject() { return descend(); }
  bool EndArray(size_t /*size*/) { return add(ascend().values); }

  /// An ordered object would search itself for each key that it gets, which takes minutes on a vocabulary.
  bool EndObject(size_t /*size*/) {
    Container container = ascend();
    Json::object_t object;
    object.reserve(container.keys.size());
    std::unordered_map<std::string_view, size_t> positions(container.keys.size());
    for (size_t i = 0; i < container.keys.size(); ++i) {
      const auto [entry, is_new] = positions.emplace(container.keys[i], object.size());
      if (is_new) object.emplace_back(container.keys[i], nullptr);
      // As in Python, the last one wins.
      object.data()[entry->second].second = std::move(container.values[i]);
    }
    return add(std::move(object));
  }
  // NOLINTEND(readability-identifier-naming)

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  bool object_to(std::string_view what) {
    objection_ = what;
    return false;
  }

  bool is_text(std::string_view string) {
    return !find_invalid_utf8(string) || object_to("a string that is not valid UTF-8");
  }

  bool add(Json value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }

  bool descend() {
    open_.emplace_back();
    return true;
  }

  Container ascend() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  std::vector<Container> open_{1};
  std::string_view objection_;
};

/// "line 2, column 5", or just the column if the text has one line.
std::string place_in(std::string_view text, size_t offset) {
  const std::string_view before = text.substr(0, offset);
  std::string column = fmt::format("column {}", before.size() - (before.rfind('\n') + 1) + 1);
  if (!contains(text, "\n")) return column;
  return fmt::format("line {}, {}", 1 + std::ranges::count(before, '\n'), column);
}

}  // namespace

Json parse_json(std::string_view text, std::string_view origin) {
  refuse_lfs_pointer(text, origin);
  require_json_limits(text, origin);  // which also bounds the reader's recursion
  if (text.starts_with("\uFEFF")) text.remove_prefix(3);
  Builder builder;
  rapidjson::MemoryStream stream(text.data(), text.size());
  constexpr unsigned kFlags = rapidjson::kParseNanAndInfFlag | rapidjson::kParseNumbersAsStringsFlag;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<kFlags>(stream, builder);
  if (!result.IsError()) return builder.result();
  std::string fault(builder.objection().empty() ? rapidjson::GetParseError_En(result.Code())
                                                : builder.objection());
  if (fault.ends_with('.')) fault.pop_back();
  throw Error(
      origin,
      fmt::format("it is not valid JSON (at {}: {})", place_in(text, result.Offset()), ascii_lower(fault)),
      "correct the file, or download it again");
}

}  // namespace bitfold
