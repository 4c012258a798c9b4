#include "base/json/json_view.h"

#include <cmath>
#include <limits>

#include <fmt/core.h>

#include "base/files/model_file.h"
#include "base/json/json.h"
#include "base/json/json_limits.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr std::string_view kRepairFix = "correct the file, or download it again";

/// The route from `root` to `target`, as ".key[3].key". Searching is fine: only errors need it.
std::optional<std::string> route_to(const Json& root, const Json* target) {
  if (&root == target) return "";
  if (!root.is_structured()) return std::nullopt;
  for (const auto& [key, child] : root.items()) {
    if (const auto rest = route_to(child, target)) {
      return (root.is_array() ? "[" + key + "]" : "." + key) + *rest;
    }
  }
  return std::nullopt;
}

}  // namespace

struct JsonView::Document {
  std::string origin;
  Json root;
};

JsonView::JsonView(std::shared_ptr<const Document> document, const Json* value)
    : document_(std::move(document)), value_(value) {}

JsonView JsonView::parse(std::string_view text, std::string origin) {
  Json root = parse_json(text, origin);
  const auto document = std::make_shared<const Document>(Document{std::move(origin), std::move(root)});
  return {document, &document->root};
}

JsonView JsonView::read(const fs::path& path) { return parse(read_json_text(path), path.string()); }

std::optional<JsonView> JsonView::read_if_present(const fs::path& path) {
  return has_model_file(path) ? std::optional(read(path)) : std::nullopt;
}

const std::string& JsonView::origin() const { return document_->origin; }

bool JsonView::is_null() const { return value_->is_null(); }
bool JsonView::is_boolean() const { return value_->is_boolean(); }
bool JsonView::is_number() const { return value_->is_number(); }
bool JsonView::is_string() const { return value_->is_string(); }
bool JsonView::is_array() const { return value_->is_array(); }
bool JsonView::is_object() const { return value_->is_object(); }

bool JsonView::boolean() const {
  expect(is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t JsonView::integer() const {
  if (value_->is_number_float()) {  // some writers spell 4096 as 4096.0
    const auto real = value_->get<double>();
    expect(std::abs(real) <= 0x1p53 && real == std::floor(real), "a whole number");
    return static_cast<int64_t>(real);
  }
  expect(value_->is_number_integer(), "a whole number");
  expect(!value_->is_number_unsigned() || value_->get<uint64_t>() <= std::numeric_limits<int64_t>::max(),
         "below 2^63");
  return value_->get<int64_t>();
}

size_t JsonView::count() const {
  const int64_t whole = integer();
  expect(whole >= 0, "zero or more");
  return whole;
}

double JsonView::number() const {
  expect(is_number(), "a number");
  return value_->get<double>();
}

const std::string& JsonView::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::vector<std::string> JsonView::strings() const {
  std::vector<std::string> strings;
  for (const JsonView& item : items()) strings.push_back(item.string());
  return strings;
}

std::vector<JsonView> JsonView::items() const {
  expect(is_array(), "a list");
  std::vector<JsonView> items;
  items.reserve(value_->size());
  for (const Json& item : *value_) items.push_back({document_, &item});
  return items;
}

std::vector<std::pair<std::string, JsonView>> JsonView::members() const {
  expect(is_object(), "an object");
  std::vector<std::pair<std::string, JsonView>> members;
  members.reserve(value_->size());
  for (const auto& [key, member] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, JsonView(document_, &member));
  }
  return members;
}

std::optional<JsonView> JsonView::find(std::string_view key) const {
  expect(is_object(), "an object");
  const auto member = value_->find(key);
  if (member == value_->end() || member->is_null()) return std::nullopt;
  return JsonView(document_, &*member);
}

JsonView JsonView::at(std::string_view key) const {
  std::optional<JsonView> member = find(key);
  if (!member) fail(fmt::format("has no \"{}\"", key), kRepairFix);
  return std::move(*member);
}

bool JsonView::has_null(std::string_view key) const { return !has(key) && value_->contains(key); }

bool JsonView::boolean_or(std::string_view key, bool fallback) const {
  const auto member = find(key);
  return member ? member->boolean() : fallback;
}

size_t JsonView::count_or(std::string_view key, size_t fallback) const {
  const auto member = find(key);
  return member ? member->count() : fallback;
}

double JsonView::number_or(std::string_view key, double fallback) const {
  const auto member = find(key);
  return member ? member->number() : fallback;
}

std::string JsonView::string_or(std::string_view key, std::string_view fallback) const {
  const auto member = find(key);
  return member ? member->string() : std::string(fallback);
}

void JsonView::fail(std::string_view cause, std::string_view fix) const {
  const std::string route = route_to(document_->root, value_).value_or("");
  const std::string key = route.empty() ? "it" : fmt::format("\"{}\"", route.substr(route[0] == '.' ? 1 : 0));
  throw Error(origin(), fmt::format("{} {}", key, cause), fix);
}

void JsonView::expect(bool holds, std::string_view what) const {
  if (holds) return;
  constexpr size_t kShownCharacters = 40;
  const std::string found = value_->is_structured() ? fmt::format("an {}", value_->type_name())
                            : is_number()           ? dump_json(*value_)
                                                    : value_->dump(-1, ' ', true).substr(0, kShownCharacters);
  fail(fmt::format("should be {}, but is {}", what, found), kRepairFix);
}

}  // namespace bitfold
