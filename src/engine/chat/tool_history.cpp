#include "engine/chat/tool_history.h"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

constexpr size_t kIdLength = 9;
constexpr std::string_view kIdLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";

std::string fitting_id(const std::string& id, const Dialect& dialect) {
  const bool fits =
      !dialect.has_short_ids || (id.size() == kIdLength && id.find_first_not_of(kIdLetters) == id.npos);
  return fits ? id : short_id(std::hash<std::string>{}(id));
}

Json template_call(const JsonView& call, const Dialect& dialect) {
  const JsonView function = call.at("function");
  const std::optional<JsonView> given = function.find("arguments");
  Json arguments = given && given->value() != Json("") ? given->value() : Json::object();
  if (arguments.is_string())
    arguments = parse_json(arguments.get<std::string>(), call.origin() + ", the arguments of a call");
  if (!arguments.is_object())
    given.value().fail("is not a JSON object", "give the arguments as the model did");
  return {{"id", fitting_id(call.string_or("id", ""), dialect)},
          {"type", "function"},
          {"function", {{"name", function.at("name").string()}, {"arguments", std::move(arguments)}}}};
}

std::string written_call(const Dialect::Form& form, std::string_view name, std::string_view arguments) {
  std::string text(form.call);
  text.replace(text.find("ARGUMENTS"), std::string_view("ARGUMENTS").size(), arguments);
  return text.replace(text.find("NAME"), std::string_view("NAME").size(), name);
}

std::string written_calls(const Dialect::Form& form, const Json& calls) {
  std::vector<std::string> texts;
  for (const Json& call : calls)
    texts.push_back(written_call(form, call["function"]["name"].get<std::string>(),
                                 dump_json(call["function"]["arguments"], -1)));
  return fmt::format("{}{}{}", form.before, join(texts, form.separator.value_or("\n")), form.after);
}

std::string instructions(const Json& tools, const Dialect::Form& form) {
  std::vector<std::string> lines;
  for (const Json& tool : tools) lines.push_back(dump_json(tool["function"], -1));
  return fmt::format(
      "You have access to the following tools:\n<tools>\n{}\n</tools>\n\n"
      "When a tool would help, call it by answering in exactly this format, with no other text:\n{}{}{}\n"
      "You will then be given its result. Otherwise, answer in plain text.",
      join(lines, "\n"), form.before, written_call(form, "tool_name", R"({"argument": "value"})"),
      form.after);
}

/// For a template that shows one call in a message. Each goes just before its own result.
Json with_single_calls(const Json& messages) {
  Json result = Json::array();
  std::map<Json, Json> postponed;
  for (Json message : messages) {
    if (auto call = postponed.extract(message.value("tool_call_id", Json())))
      result.push_back(
          {{"role", "assistant"}, {"content", ""}, {"tool_calls", Json::array({call.mapped()})}});
    while (message.value("tool_calls", Json()).size() > 1) {
      postponed[message["tool_calls"][1]["id"]] = message["tool_calls"][1];
      message["tool_calls"].erase(1);
    }
    result.push_back(std::move(message));
  }
  return result;
}

void add_text(Json& message, std::string_view gap, const std::string& text) {
  const std::string before = message["content"];
  message["content"] = before.empty() ? text : fmt::format("{}{}{}", before, gap, text);
}

}  // namespace

std::string short_id(uint64_t bits) {
  std::string id;
  for (; id.size() < kIdLength; bits /= kIdLetters.size()) id += kIdLetters[bits % kIdLetters.size()];
  return id;
}

JsonView checked_tools(const JsonView& tools) {
  Json checked = Json::array();
  std::set<std::string> names;
  for (const JsonView& tool : tools.items()) {
    if (tool.string_or("type", "function") != "function")
      tool.at("type").fail("is a kind of tool that bitfold does not have", "give only functions");
    const JsonView function = tool.at("function");
    const JsonView name = function.at("name");
    if (name.string().empty() ||
        name.string().find_first_not_of(std::string(kIdLetters) + "_-./") != std::string::npos)
      name.fail("is not a name that a model can write", "use only letters, digits and _-./");
    if (!names.insert(name.string()).second) name.fail("is the name of two tools", "give each its own");
    Json parameters = Json::object();
    if (const std::optional<JsonView> given = function.find("parameters")) {
      for (const auto& [key, value] : given->members()) append_member(parameters, key, value.value());
      if (const std::optional<JsonView> properties = given->find("properties")) properties->members();
    }
    if (*parameters.emplace("type", "object").first != "object")
      function.at("parameters").fail("is not the schema of an object", "give each argument as a property");
    if (!parameters["properties"].is_object()) parameters["properties"] = Json::object();
    checked.push_back({{"type", "function"},
                       {"function",
                        {{"name", name.string()},
                         {"description", function.string_or("description", "")},
                         {"parameters", std::move(parameters)}}}});
  }
  return JsonView::parse(dump_json(checked, -1), tools.origin());
}

bool has_tool_use(const JsonView& messages) {
  return std::ranges::any_of(messages.value(), [](const Json& message) {
    return message.is_object() &&
           (message.value("role", Json()) == "tool" || !message.value("tool_calls", Json()).empty());
  });
}

Json template_messages(const JsonView& messages, const Dialect& dialect) {
  Json result = checked_messages(messages);
  std::map<std::string, std::string> called;
  auto message = result.begin();
  for (const JsonView& given : messages.items()) {
    Json& own = *message++;
    if (!own["content"].is_string()) own["content"] = given.string_or("content", "");
    own.erase("tool_calls");  // some templates ask only whether the key is there
    for (const JsonView& call :
         given.has("tool_calls") ? given.at("tool_calls").items() : std::vector<JsonView>{}) {
      own["tool_calls"].push_back(template_call(call, dialect));
      called[call.string_or("id", "")] = call.at("function").at("name").string();
    }
    const std::string reasoning = given.string_or("reasoning_content", given.string_or("reasoning", ""));
    own.erase("reasoning_content");
    if (!reasoning.empty()) own["reasoning_content"] = reasoning;
    // Harmony's template takes only one of the two beside a call.
    if (!reasoning.empty() && dialect.has_headers && own["content"] == Json("")) own["thinking"] = reasoning;
    if (own["role"] != "tool") continue;
    const std::string id = given.string_or("tool_call_id", "");
    own["tool_call_id"] = fitting_id(id, dialect);
    if (called.contains(id)) own["name"] = called[id];
  }
  return dialect.form.separator ? result : with_single_calls(result);
}

Json with_tools_in_text(const Json& messages, const Json* tools, const Dialect& dialect,
                        ToolSupport support) {
  Json result = Json::array();
  bool follows_result = false;
  for (Json message : messages) {
    if (message.contains("tool_calls") && !support.shows_calls) {
      add_text(message, "\n", written_calls(dialect.form, message["tool_calls"]));
      message.erase("tool_calls");
    }
    const bool is_result = message["role"] == "tool" && !support.shows_results;
    if (is_result)
      message = {{"role", "user"},
                 {"content", fmt::format("<tool_response>\n{}\n</tool_response>",
                                         message["content"].get<std::string>())}};
    // Some templates insist that the turns alternate.
    if (std::exchange(follows_result, is_result) && message["role"] == "user") {
      add_text(result.back(), "\n", message["content"]);
    } else {
      result.push_back(std::move(message));
    }
  }
  if (tools == nullptr || support.shows_tools) return result;
  if (result.front()["role"] != "system" && support.shows_system)
    result.insert(result.begin(), Json{{"role", "system"}, {"content", ""}});
  add_text(result.front(), "\n\n", instructions(*tools, dialect.form));
  return result;
}

ToolSupport ToolSupport::of(const ChatTemplate& chat_template, const Dialect& dialect) {
  const JsonView variables =
      JsonView::parse(R"({"tools": [{"type": "function", "function": {"name": "probe_tool",
      "description": "A", "parameters": {"type": "object", "properties": {"a": {"type": "string", "description": "A"}},
      "required": ["a"]}}}]})",
                      "a probe");
  const Json messages = parse_json(R"([{"role": "user", "content": "A"},
      {"role": "assistant", "content": "", "tool_calls": [{"id": "probe0001", "type": "function",
       "function": {"name": "probe_tool", "arguments": {"a": "probe_argument"}}}]},
      {"role": "tool", "tool_call_id": "probe0001", "name": "probe_tool", "content": "probe_result"}])",
                                   "a probe");
  const auto shows = [&](const Json& conversation, std::string_view part) {
    try {
      return contains(chat_template.render(JsonView::parse(conversation.dump(), "a probe"), variables), part);
    } catch (const Error&) {
      return false;
    }
  };
  ToolSupport support{.shows_system =
                          shows(Json::array({{{"role", "system"}, {"content", "probe_system"}}, messages[0]}),
                                "probe_system")};
  // A template of an unknown dialect would ask for calls that cannot be read.
  if (!chat_template.mentions(dialect.sign) || !shows(Json::array({messages[0]}), "probe_tool"))
    return support;
  support.shows_tools = support.shows_results = true;
  support.shows_calls = shows(messages, "probe_argument");
  support.shows_results = shows(with_tools_in_text(messages, nullptr, dialect, support), "probe_result");
  return support;
}

}  // namespace bitfold
