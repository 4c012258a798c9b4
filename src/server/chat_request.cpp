#include "server/chat_request.h"

#include <fmt/core.h>

#include "base/json/json.h"

namespace bitfold::server {
namespace {

void require_text(const Json& content, const Parameters& parameters, const std::string& name) {
  if (content.is_string()) return;
  if (!content.is_array()) parameters.refuse(name, "must be a string, or a list of text parts");
  for (const Json& part : content) {
    if (!part.is_object() || part.value("type", Json()) != "text" ||
        !part.value("text", Json()).is_string()) {
      parameters.refuse(name, "may have only text parts", "unsupported_value");
    }
  }
}

JsonView read_variables(Parameters& parameters) {
  const std::optional<JsonView> given = parameters.take("chat_template_kwargs");
  if (given && !given->is_object()) parameters.refuse("chat_template_kwargs", "must be an object");
  Json variables = given ? given->value() : Json::object();
  if (const auto effort = parameters.text("reasoning_effort")) {
    variables.emplace("reasoning_effort", *effort);
    if (*effort == "none")
      variables.emplace("enable_thinking", false);  // which is all that most templates know
  }
  for (const char* name : {"continue_final_message", "add_generation_prompt"}) {
    if (parameters.take(name)) variables[name] = parameters.boolean(name);
  }
  if (variables.value("continue_final_message", Json()) == true &&
      variables.value("add_generation_prompt", Json()) == true)
    parameters.refuse("add_generation_prompt", "must be false if 'continue_final_message' is true");
  return JsonView::parse(dump_json(variables, -1), "chat_template_kwargs");
}

void read_tool_choice(Parameters& parameters, ReplyRules& rules) {
  const std::optional<JsonView> given = parameters.take("tool_choice");
  const Json choice = given ? given->value() : Json("auto");
  if (choice == "auto") return;
  // A tool that may not be called asks for nothing, and the model is not told of it.
  if (choice == "none") return rules.tools.reset();
  rules.requires_call = true;
  if (choice == "required" || choice == "any") return;
  const Json::json_pointer name("/function/name");
  if (!choice.contains(name) || !choice[name].is_string())
    parameters.refuse(
        "tool_choice",
        R"(must be "none", "auto", "required" or {"type": "function", "function": {"name": ...}})");
  rules.required_tool = choice[name];
}

}  // namespace

JsonView read_messages(Parameters& parameters, const ServedModel& model) {
  const JsonView given = parameters.require("messages");
  if (!given.is_array() || given.value().empty())
    parameters.refuse("messages", "must be a list that is not empty");
  Json messages = Json::array();
  for (Json message : given.value()) {
    const std::string name = fmt::format("messages[{}]", messages.size());
    const Json role = message.is_object() ? message.value("role", Json()) : Json();
    if (role != "system" && role != "developer" && role != "user" && role != "assistant" && role != "tool")
      parameters.refuse(name + ".role", "must be system, developer, user, assistant or tool");
    if (role == "developer") message["role"] = "system";
    for (const char* key : {"function_call", "audio"}) {
      if (!message.value(key, Json()).empty())
        parameters.refuse(fmt::format("{}.{}", name, key), "is not supported", "unsupported_parameter");
      message.erase(key);  // some templates ask only whether the key is there
    }
    if (!message["content"].is_null()) require_text(message["content"], parameters, name + ".content");
    messages.push_back(std::move(message));
  }
  const std::string text = compact_json(messages);
  parameters.require_plausible_size("messages", text.size(), model);
  return JsonView::parse(text, "messages");
}

ReplyRules read_reply_rules(Parameters& parameters, const ServedModel& model) {
  ReplyRules rules{.allows_parallel_calls =
                       !parameters.take("parallel_tool_calls") || parameters.boolean("parallel_tool_calls"),
                   .variables = read_variables(parameters),
                   .special_tokens = model.special_tokens};
  if (const std::optional<JsonView> tools = parameters.take("tools")) {
    if (!tools->is_array()) parameters.refuse("tools", "must be a list");
    const std::string text = compact_json(tools->value());
    parameters.require_plausible_size("tools", text.size(), model);
    rules.tools = JsonView::parse(text, "tools");
  }
  read_tool_choice(parameters, rules);
  return rules;
}

}  // namespace bitfold::server
