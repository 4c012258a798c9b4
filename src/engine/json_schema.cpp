// XGrammar passes over much that it does not implement. So a schema is written out afresh here, from only the
// keywords that it is known to enforce, in only the combinations in which it does.
#include "engine/json_schema.h"

#include <algorithm>
#include <cmath>
#include <map>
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

/// XGrammar's own allow the 30th of February, and leading zeros in an address.
std::optional<std::string> pattern_of(const Json& format) {
  std::string date =
      R"(([1-9]\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))"
      R"(|([1-9]\d(0[48]|[2468][048]|[13579][26])|2000)-02-29))";
  std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  if (format == "date") return date;
  if (format == "time") return time;
  if (format == "date-time") return date + "T" + time;
  if (format == "ipv4") return fmt::format(R"({0}\.{0}\.{0}\.{0})", byte);
  return std::nullopt;
}

/// Leaves one of a pattern, a format and a length, since only one can be enforced.
void settle_string(const JsonView& schema, std::string_view style, Json& result) {
  const size_t least = schema.count_or("minLength", 0);
  const size_t most = schema.count_or("maxLength", SIZE_MAX);
  const auto replace_with = [&](const std::string& pattern) {
    for (const char* key : {"format", "minLength", "maxLength"}) result.erase(key);
    result["pattern"] = pattern;
  };
  const bool has_length = least > 0 || most < SIZE_MAX;
  const std::string format = schema.string_or("format", "");
  if (schema.has("pattern")) {
    if (has_length) schema.fail("has both a pattern and a length", "put the length into the pattern");
    result.erase("format");
  } else if (format == "uri" && has_length && least < 10 && most >= 10) {  // as pydantic describes a URL
    replace_with(
        fmt::format("https?://[a-z][a-z0-9][-A-Za-z0-9./_]{{0,{}}}", std::min<size_t>(most, 200) - 10));
  } else if (has_length) {
    result.erase("format");
    // Gemma's strings end at a token that starts with this character.
    if (style == "gemma")
      replace_with(fmt::format("[^<]{{{},{}}}", least, most < SIZE_MAX ? std::to_string(most) : ""));
  } else if (const std::optional<std::string> pattern = pattern_of(format)) {
    replace_with(*pattern);
  }
}

void settle_number(const JsonView& schema, Json& result) {
  constexpr double kStep = 1e-6;  // a bounded number is written with six decimals
  constexpr double kLargest = 9e18;
  double low = -kLargest;
  double high = kLargest;
  for (const std::string key : {"minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"}) {
    if (!schema.has(key)) continue;
    const double bound = schema.at(key).number();
    const double gap = key.starts_with("exclusive") ? kStep / 2 : 0;
    const bool is_low = key.ends_with("inimum");
    is_low ? low = std::max(low, bound + gap) : high = std::min(high, bound - gap);
    if (is_low ? bound < -kLargest : bound > kLargest)
      result[key] = static_cast<int64_t>(std::copysign(kLargest, bound));
  }
  if (std::ceil(low / kStep - kStep) > std::floor(high / kStep + kStep))
    schema.fail("has a range with no number of six decimals or fewer", "widen it, or use another unit");
  if (!schema.has("multipleOf")) return;
  constexpr double kWidestRange = 10'000;
  const bool is_bounded = low > -kLargest || high < kLargest;
  if (has_type(0.5, result["type"]) || (is_bounded && high - low >= kWidestRange))
    schema.at("multipleOf")
        .fail("is enforced only for integers, with no range or one of under 10,000", kLeaveOut);
}

void settle_object(const JsonView& schema, Json& result) {
  if (!result.contains("properties") && !result.contains("required"))
    result.emplace("additionalProperties", true);
  for (const std::string name : result.value("required", Json::array()))
    result["properties"].emplace(name, result.value("additionalProperties", Json(true)));
  const size_t listed = result.value("properties", Json()).size();
  if ((schema.has("minProperties") || schema.has("maxProperties")) && listed > kMostCountedProperties)
    schema.fail(fmt::format("counts over {} properties", kMostCountedProperties),
                "leave out minProperties and maxProperties");
  const bool is_open =
      result.value("additionalProperties", Json(false)) != false || schema.has("propertyNames");
  if ((is_open && schema.count_or("minProperties", 0) > 1) || (listed > 0 && schema.has("propertyNames")))
    schema.fail("could be broken by writing a key twice", "list its properties, with no propertyNames");
}

/// Whether a keyword has values in both schemas, and none in common.
bool differ_in(const Json& a, const Json& b, const std::vector<const char*>& keys) {
  const auto values_of = [&](const Json& schema) {
    std::vector<Json> values;
    for (const std::string key : keys) {
      if (!schema.contains(key)) continue;
      for (const Json& value :
           key != "const" && schema[key].is_array() ? schema[key] : Json::array({schema[key]}))
        values.push_back(key == "type" && value == "integer" ? Json("number") : value);
    }
    return values;
  };
  const std::vector<Json> ours = values_of(a);
  const std::vector<Json> theirs = values_of(b);
  return !ours.empty() && !theirs.empty() && std::ranges::find_first_of(ours, theirs) == ours.end();
}

class Rewriter {
 public:
  Rewriter(const JsonView& root, std::string_view style) : root_(root), style_(style) {}

  Json rewrite(const JsonView& schema, size_t depth) {
    if (schema.is_boolean()) return schema.value();
    if (!schema.is_object()) schema.fail("is not a schema", R"(give an object like {"type": "string"})");
    if (depth > kMostDepth)
      schema.fail(fmt::format("is nested over {} deep", kMostDepth), "flatten the schema");
    if (schema.has("name") && schema.has("schema"))
      schema.fail("is a wrapper around a schema", R"(give only its "schema")");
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
    for (size_t i = 0; i < targets_.size(); ++i) {
      const auto [target, tag] = targets_[i];
      Json definition = rewrite(target, 0);
      if (tag && std::ranges::count(definition["required"], Json(*tag)) == 0)
        definition["required"].push_back(*tag);
      append_member(definitions, std::to_string(i), std::move(definition));
    }
    if (!targets_.empty()) result["$defs"] = std::move(definitions);
    return result;
  }

 private:
  Json keyword(const std::string& key, const JsonView& value, size_t depth) {
    if (key == "$ref") return reference_to(target_of(value));
    if (key == "oneOf") return exclusive_branches(value);
    if (is_among(key, " items additionalProperties propertyNames ")) return rewrite(value, depth);
    if (is_among(key, " allOf anyOf prefixItems ")) {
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
      if (names.empty()) value.fail("is empty", "name a type");
      return std::set(names.begin(), names.end());
    }
    if (key == "required") return value.strings();
    const auto lists = {kAlternatives, kOfValues, kOfArrays, kOfObjects};
    if (key == "type" ||
        std::ranges::any_of(lists, [&](std::string_view words) { return is_among(key, words); }))
      return value.value();
    value.fail("is not a keyword that can be enforced", kLeaveOut);
  }

  JsonView target_of(const JsonView& pointer) const {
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
      pointer.fail("names nothing in this schema",
                   R"(refer to a part of it, with no escapes, as in "#/$defs/Name")");
    return *target;
  }

  /// With a `tag`, that property is required there.
  std::string reference_to(const JsonView& target, const std::optional<std::string>& tag = {}) {
    const auto [known, is_new] = indices_.try_emplace({&target.value(), tag}, targets_.size());
    if (is_new) targets_.emplace_back(target, tag);
    return fmt::format("#/$defs/{}", known->second);
  }

  /// A oneOf is an anyOf if its branches differ in type, in value, or in the value of one property.
  Json exclusive_branches(const JsonView& list) {
    std::vector<JsonView> branches = list.items();
    for (JsonView& branch : branches) {
      if (branch.is_object() && branch.value().size() == 1 && branch.has("$ref"))
        branch = target_of(branch.at("$ref"));
    }
    const auto all_differ = [&](const std::optional<std::string>& tag) {
      const auto part_of = [&](const JsonView& branch) {
        const std::optional<JsonView> properties =
            branch.is_object() ? branch.find("properties") : std::nullopt;
        return !tag ? branch : properties ? properties->find(*tag) : std::nullopt;
      };
      for (size_t i = 0; i < branches.size(); ++i) {
        for (size_t k = 0; k < i; ++k) {
          const std::optional<JsonView> a = part_of(branches[i]);
          const std::optional<JsonView> b = part_of(branches[k]);
          if (!a || !b ||
              !(differ_in(a->value(), b->value(), {"const", "enum"}) ||
                differ_in(a->value(), b->value(), {"type"})))
            return false;
        }
      }
      return true;
    };
    std::vector<std::optional<std::string>> tags = {std::nullopt};
    if (!branches.empty() && branches[0].is_object() && branches[0].has("properties")) {
      for (const auto& [name, unused] : branches[0].at("properties").members()) tags.emplace_back(name);
    }
    const auto tag = std::ranges::find_if(tags, all_differ);
    if (tag == tags.end())
      list.fail("has branches that may overlap", "use anyOf, or give each a constant property");
    Json references = Json::array();
    for (const JsonView& branch : branches) references.push_back({{"$ref", reference_to(branch, *tag)}});
    return references;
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
    return {{key == "oneOf" ? "anyOf" : key, value}};
  }

  Json typed(const JsonView& schema, Json result) const {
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
    if (has_type(Json::object(), result["type"])) settle_object(schema, result);
    if (has_type("", result["type"])) settle_string(schema, style_, result);
    if (has_type(0, result["type"])) settle_number(schema, result);
    return result;
  }

  const JsonView& root_;
  std::string_view style_;
  std::vector<std::pair<JsonView, std::optional<std::string>>> targets_;
  std::map<std::pair<const Json*, std::optional<std::string>>, size_t> indices_;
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
          {"json_schema", Rewriter(schema, style).whole()},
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
