// XGrammar passes over much that it does not implement. So a schema is written out afresh here, from only the
// keywords that it is known to enforce, in only the combinations in which it does.
#include "engine/json_schema.h"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"

namespace bitfold {
namespace {

constexpr size_t kMostBytes = 100'000;
constexpr size_t kMostDepth = 32;
/// Counting them takes a rule for each property and each count.
constexpr size_t kMostCountedProperties = 32;
/// Between two of JSON's tokens. Without a bound, a model can write white space for ever.
constexpr size_t kMostWhiteSpace = 20;
constexpr std::string_view kLeaveOut = "leave it out, and check the answer yourself";

/// Lists of words, with a space on each side of each.
constexpr std::string_view kAlternatives = " $ref allOf anyOf oneOf const enum ";
constexpr std::string_view kOfValues =
    " minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format ";
constexpr std::string_view kOfArrays = " items prefixItems minItems maxItems ";
constexpr std::string_view kOfObjects =
    " properties required additionalProperties propertyNames minProperties maxProperties ";
constexpr std::string_view kAnnotations =
    " $schema $id $comment title description default examples example deprecated readOnly writeOnly "
    "discriminator nullable contentEncoding contentMediaType propertyOrdering ";

bool is_among(std::string_view word, std::string_view words) {
  return !contains(word, " ") && contains(words, fmt::format(" {} ", word));
}

bool has_type(const Json& value, const Json& type) {
  if (type.is_array())
    return std::ranges::any_of(type, [&](const Json& one) { return has_type(value, one); });
  if (type == "integer") return value.is_number() && value.get<double>() == std::floor(value.get<double>());
  return type == value.type_name();
}

class Rewriter {
 public:
  explicit Rewriter(const JsonView& root) : root_(root) {}

  Json rewrite(const JsonView& schema, size_t depth) {
    if (schema.is_boolean()) return schema.value();
    if (!schema.is_object()) schema.fail("is not a schema", R"(give an object like {"type": "string"})");
    if (depth > kMostDepth)
      schema.fail(fmt::format("is nested over {} deep", kMostDepth), "flatten the schema");
    Json result = Json::object();
    for (const auto& [key, value] : schema.members()) {
      const bool is_idle = key == "uniqueItems" && value.value() == false;
      if (is_idle || is_among(key, kAnnotations) || key.starts_with("x-")) continue;
      if (key != "$defs" && key != "definitions") append_member(result, key, keyword(key, value, depth + 1));
    }
    for (const auto& [key, value] : schema.members()) {
      if (is_among(key, kAlternatives)) return alternative(schema, key, std::move(result));
    }
    return typed(schema, std::move(result));
  }

  /// With all that it refers to.
  Json whole() {
    Json result = rewrite(root_, 0);
    Json definitions = Json::object();
    // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile
    for (size_t i = 0; i < targets_.size(); ++i)
      append_member(definitions, std::to_string(i), rewrite(JsonView(targets_[i]), 0));
    if (!targets_.empty()) result["$defs"] = std::move(definitions);
    return result;
  }

 private:
  Json keyword(const std::string& key, const JsonView& value, size_t depth) {
    if (key == "$ref") return reference(value);
    if (is_among(key, " items additionalProperties propertyNames ")) return rewrite(value, depth);
    if (is_among(key, " allOf anyOf oneOf prefixItems ")) {
      Json list = Json::array();
      for (const JsonView& item : value.items()) list.push_back(rewrite(item, depth));
      return list;
    }
    if (key == "properties") {
      Json properties = Json::object();
      for (const auto& [name, each] : value.members()) append_member(properties, name, rewrite(each, depth));
      return properties;
    }
    if (key == "type" && value.is_array()) {
      const std::vector<std::string> names = value.strings();
      return std::set(names.begin(), names.end());
    }
    if (key == "required") return value.strings();
    const auto lists = {kAlternatives, kOfValues, kOfArrays, kOfObjects};
    if (key == "type" ||
        std::ranges::any_of(lists, [&](std::string_view words) { return is_among(key, words); }))
      return value.value();
    value.fail("is not a keyword that can be enforced", kLeaveOut);
  }

  std::string reference(const JsonView& pointer) {
    const std::vector<std::string_view> parts = split(pointer.string(), '/');
    std::optional<JsonView> target = parts.front() == "#" ? std::optional(root_) : std::nullopt;
    for (size_t i = 1; target && i < parts.size(); ++i) {
      const std::optional<int64_t> index = target->is_array() ? parse_integer(parts[i]) : std::nullopt;
      if (index && static_cast<size_t>(*index) < target->value().size()) {
        target = target->items()[*index];
      } else {
        target = target->is_object() ? target->find(parts[i]) : std::nullopt;
      }
    }
    if (!target)
      pointer.fail("names nothing in this schema", R"(refer to a part of it, as in "#/$defs/Name")");
    const auto known =
        std::ranges::find(targets_, &target->value(), [](const JsonView& each) { return &each.value(); });
    const ptrdiff_t index = known - targets_.begin();
    if (known == targets_.end()) targets_.push_back(*target);
    return fmt::format("#/$defs/{}", index);
  }

  /// Nothing beside such a keyword would count.
  static Json alternative(const JsonView& schema, const std::string& key, Json result) {
    Json value = result[key];
    if (result.contains("type") && (key == "enum" || key == "const")) {
      Json fitting = Json::array();
      for (const Json& each : key == "enum" ? value : Json::array({value})) {
        if (has_type(each, result["type"])) fitting.push_back(each);
      }
      if (fitting.empty()) schema.fail("allows no value of its own type", "correct its type or its values");
      result.erase("type");
      if (key == "enum") value = fitting;
    }
    for (const auto& [other, unused] : result.items()) {
      // Older generators write a constant as both.
      const bool repeats = is_among(other, " const enum ") &&
                           result.value("enum", Json()) == Json::array({result.value("const", Json())});
      if (other != key && !repeats)
        schema.fail(fmt::format("has {} beside {}, where it cannot be enforced", other, key),
                    "move it inside, or leave it out");
    }
    if (key == "allOf" && value.size() != 1)
      schema.fail("has an allOf of several schemas", "merge them into one");
    if (key == "allOf") return value.front();
    // A discriminator says that the branches exclude one another.
    return {{key == "oneOf" && schema.has("discriminator") ? "anyOf" : key, value}};
  }

  static Json typed(const JsonView& schema, Json result) {
    const auto has_any_of = [&](std::string_view words) {
      return std::ranges::any_of(schema.members(),
                                 [&](const auto& member) { return is_among(member.first, words); });
    };
    if (!result.contains("type")) {
      if (result.empty()) return result;
      if (!has_any_of(kOfObjects) && !has_any_of(kOfArrays))
        schema.fail("has bounds, but no type", "add its type");
      result["type"] = has_any_of(kOfObjects) ? "object" : "array";
    }
    // What a schema lists is all that is written. Where it lists nothing, anything may be.
    if (has_type(Json::array(), result["type"]) && !result.contains("prefixItems"))
      result.emplace("items", true);
    if (!has_type(Json::object(), result["type"])) return result;
    if (!result.contains("properties") && !result.contains("required"))
      result.emplace("additionalProperties", true);
    for (const std::string name : result.value("required", Json::array()))
      result["properties"].emplace(name, result.value("additionalProperties", Json(true)));
    if (has_any_of(" minProperties maxProperties ") &&
        result.value("properties", Json()).size() > kMostCountedProperties)
      schema.fail(fmt::format("counts over {} properties", kMostCountedProperties),
                  "leave out minProperties and maxProperties");
    return result;
  }

  const JsonView& root_;
  std::vector<JsonView> targets_;
};

bool may_allow(const Json& value, const Json& schema, const Json& root, size_t& visits_left) {
  if (!schema.is_object() || visits_left == 0) return true;
  --visits_left;
  if (schema.contains("const")) return schema["const"] == value;
  if (schema.contains("enum")) return std::ranges::count(schema["enum"], value) > 0;
  if (const auto* text = value.get_ptr<const std::string*>(); text != nullptr && trim(*text) != *text) {
    if (schema.contains("pattern") || schema.contains("format") ||
        Json(text->size()) > schema.value("maxLength", Json(text->size())))
      return false;
  }
  if (schema.contains("type")) return has_type(value, schema["type"]);
  if (const Json pointer = schema.value("$ref", Json()); pointer.is_string()) {
    const Json* target = &root;
    for (const std::string_view part : split(pointer.get_ref<const std::string&>(), '/')) {
      if (target->contains(part)) target = &target->at(part);
    }
    return may_allow(value, *target, root, visits_left);
  }
  for (const char* key : {"anyOf", "oneOf", "allOf"}) {
    if (!schema.contains(key)) continue;
    return std::ranges::any_of(schema[key],
                               [&](const Json& each) { return may_allow(value, each, root, visits_left); });
  }
  return true;
}

}  // namespace

Json json_format(const JsonView& schema, std::string_view style) {
  if (dump_json(schema.value(), -1).size() > kMostBytes)
    schema.fail(fmt::format("is a schema of over {} bytes", format_count(kMostBytes)), "make it smaller");
  return {{"type", "json_schema"},
          {"json_schema", Rewriter(schema).whole()},
          {"style", style},
          {"max_whitespace_cnt", kMostWhiteSpace}};
}

Json json_text_format(const JsonView& schema) {
  const Json space = {{"type", "regex"}, {"pattern", " ?"}};
  return {{"type", "sequence"}, {"elements", {space, json_format(schema)}}};
}

JsonView any_object_schema() { return JsonView::parse(R"({"type": "object"})", "json_object"); }

bool may_allow(const Json& value, const Json& schema, const Json& root) {
  size_t visits_left = 1000;  // references may go round
  return may_allow(value, schema, root, visits_left);
}

}  // namespace bitfold
