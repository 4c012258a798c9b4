#include "engine/chat/call_readers.h"

#include <algorithm>
#include <cmath>

#include <fmt/core.h>

#include "base/function_ref.h"
#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"
#include "engine/json_schema.h"

namespace bitfold {
namespace {

using Calls = std::vector<ToolCall>;

[[noreturn]] void fail() { throw Error("the reply", "it is not a call", "read it as text"); }

/// Reads literals as JSON, Python and Gemma spell them. White space is passed over.
class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  bool is_at_end() const { return trim(rest_).empty(); }

  bool take(std::string_view expected) {
    skip_space();
    if (!rest_.starts_with(expected)) return false;
    rest_.remove_prefix(expected.size());
    return true;
  }

  void expect(std::string_view expected) {
    if (!take(expected)) fail();
  }

  /// Passes `end` too.
  std::string_view until(std::string_view end) {
    const size_t length = rest_.find(end);
    if (length == rest_.npos) fail();
    const std::string_view text = rest_.substr(0, length);
    rest_.remove_prefix(length + end.size());
    return text;
  }

  std::string word() {
    skip_space();
    const std::string_view word = rest_.substr(0, rest_.find_first_of(" \t\r\n,:=()[]{}<>\"'"));
    if (word.empty()) fail();
    rest_.remove_prefix(word.size());
    return std::string(word);
  }

  /// Calls `item` for each of a list with commas, up to `end`.
  void items(std::string_view end, FunctionRef<void()> item) {
    while (!take(end)) {
      item();
      if (!take(",")) return expect(end);
    }
  }

  Json value(size_t depth = 0) {
    constexpr size_t kMostDepth = 64;
    if (depth > kMostDepth) fail();
    if (take(kGemmaQuote)) return until(kGemmaQuote);
    if (take("\"")) return quoted('"');
    if (take("'")) return quoted('\'');
    if (take("{")) return members(":", "}", depth);
    for (const auto& [open, close] : {std::pair("[", "]"), std::pair("(", ")")}) {
      if (!take(open)) continue;
      Json list = Json::array();
      items(close, [&] { list.push_back(value(depth + 1)); });
      return list;
    }
    const std::string name = word();
    const Json scalar = parse_json(name == "True"    ? "true"
                                   : name == "False" ? "false"
                                   : name == "None"  ? "null"
                                                     : name,
                                   "");
    return !scalar.is_number() || std::isfinite(scalar.get<double>()) ? scalar : (fail(), Json());
  }

  /// Keys may be bare.
  Json members(std::string_view assignment, std::string_view end, size_t depth = 0) {
    Json object = Json::object();
    items(end, [&] {
      skip_space();
      const Json key = rest_.find_first_of("\"'<") == 0 ? value(depth + 1)
                                                        : Json(trim(rest_.substr(0, rest_.find(assignment))));
      if (!key.is_string()) fail();
      if (!take(assignment)) until(assignment);
      object[key.get<std::string>()] = value(depth + 1);
    });
    return object;
  }

 private:
  void skip_space() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }

  Json quoted(char quote) {
    std::string json = "\"";
    for (size_t i = 0; i < rest_.size(); ++i) {
      const char letter = rest_[i];
      if (letter == quote) {
        rest_.remove_prefix(i + 1);
        return parse_json(json + '"', "");
      }
      if (letter == '\\' && i + 1 < rest_.size()) {
        // As in Python, an unknown escape keeps its backslash.
        const std::string_view escape = rest_.substr(i, 2);
        const bool is_known = contains(R"("'\/bfnrtux)", escape.substr(1));
        json += !is_known ? R"(\\)" : escape == R"(\')" ? "'" : escape == R"(\x)" ? R"(\u00)" : escape;
        i += is_known ? 1 : 0;
      } else if (letter == '"' || static_cast<unsigned char>(letter) < ' ') {
        json += fmt::format("\\u{:04x}", int{letter});
      } else {
        json += letter;
      }
    }
    fail();
  }

  std::string_view rest_;
};

ToolCall call_of(std::string name, const Json& arguments) {
  if (!arguments.is_object()) fail();
  return {std::move(name), dump_json(arguments, -1)};
}

ToolCall call_of(const Json& object) {
  if (!object.is_object() || !object.value("name", Json()).is_string()) fail();
  const Json arguments = object.value("arguments", object.value("parameters", Json::object()));
  return call_of(object["name"],
                 arguments.is_string() ? parse_json(arguments.get<std::string>(), "") : arguments);
}

std::optional<Calls> read_whole(std::string_view text, FunctionRef<void(Cursor&, Calls&)> read) {
  try {
    Cursor cursor(text);
    Calls calls;
    read(cursor, calls);
    if (!cursor.is_at_end() || calls.empty()) return std::nullopt;
    return calls;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// A text, unless it is a literal of a type that the parameter allows.
Json xml_value(std::string_view text, const Json& parameters, const std::string& name) {
  const Json schema = parameters.value("properties", Json::object()).value(name, Json());
  try {
    Cursor cursor(text);
    const Json literal = cursor.value();
    if (cursor.is_at_end() && !literal.is_string() && may_allow(literal, schema, parameters)) return literal;
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): so it is a text
  }
  if (text.starts_with('\n')) text.remove_prefix(1);
  if (text.ends_with('\n')) text.remove_suffix(1);
  return may_allow(text, schema, parameters) ? text : trim(text);
}

}  // namespace

std::optional<Calls> read_json_calls(std::string_view text, const Json& /*tools*/) {
  return read_whole(text, [](Cursor& cursor, Calls& calls) {
    const Json value = cursor.value();
    for (const Json& object : value.is_array() ? value : Json::array({value}))
      calls.push_back(call_of(object));
  });
}

std::optional<Calls> read_python_calls(std::string_view text, const Json& tools) {
  const std::optional<Calls> found = read_whole(text, [](Cursor& cursor, Calls& calls) {
    cursor.expect("[");
    cursor.items("]", [&] {
      std::string name = cursor.word();
      cursor.expect("(");
      calls.push_back(call_of(std::move(name), cursor.members("=", ")")));
    });
  });
  return found ? found : read_json_calls(text, tools);
}

std::optional<Calls> read_mistral_calls(std::string_view text, const Json& /*tools*/) {
  return read_whole(text, [](Cursor& cursor, Calls& calls) {
    for (bool has_more = true; has_more; has_more = cursor.take("[TOOL_CALLS]")) {
      std::string name = cursor.word();
      if (cursor.take("[CALL_ID]")) cursor.word();
      cursor.take("[ARGS]");
      calls.push_back(call_of(std::move(name), cursor.value()));
    }
  });
}

std::optional<Calls> read_xml_call(std::string_view text, const Json& tools) {
  return read_whole(text, [&](Cursor& cursor, Calls& calls) {
    cursor.expect("<function=");
    std::string name(trim(cursor.until(">")));
    const Json* function = find_function(tools, name);
    const Json parameters = function != nullptr ? function->at("parameters") : Json::object();
    Json arguments = Json::object();
    while (cursor.take("<parameter=")) {
      const std::string key(cursor.until(">"));
      arguments[key] = xml_value(cursor.until("</parameter>"), parameters, key);
    }
    cursor.expect("</function>");
    calls.push_back(call_of(std::move(name), arguments));
  });
}

std::optional<Calls> read_gemma_call(std::string_view text, const Json& /*tools*/) {
  return read_whole(text, [](Cursor& cursor, Calls& calls) {
    cursor.expect("call:");
    std::string name = cursor.word();
    calls.push_back(call_of(std::move(name), cursor.value()));
  });
}

std::optional<Calls> read_harmony_call(std::string_view text, const Json& /*tools*/) {
  return read_whole(text, [](Cursor& cursor, Calls& calls) {
    cursor.until(harmony::kRecipient);
    std::string name = cursor.word();
    cursor.until(harmony::kHeaderEnd);
    calls.push_back(call_of(std::move(name), cursor.value()));
  });
}

const Json* find_function(const Json& tools, std::string_view name) {
  const auto tool =
      std::ranges::find_if(tools, [&](const Json& each) { return each.at("function").at("name") == name; });
  return tool == tools.end() ? nullptr : &tool->at("function");
}

}  // namespace bitfold
