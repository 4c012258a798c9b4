// A request to /v1/responses, turned into one for a chat. Nothing is stored, so each brings its whole
// history.
#include <algorithm>

#include <fmt/core.h>

#include "base/json/json.h"
#include "server/completion_request.h"

namespace bitfold::server {
namespace {

constexpr NeutralValue kNeutralValues[] = {
    {"background", "false"},
    {"include", "[]"},
    {"include", R"(["reasoning.encrypted_content"])"},
    {"top_logprobs", "0"},
    {"truncation", R"("disabled")"},
};

/// Those that a chat takes as they are.
constexpr const char* kSharedParameters[] = {"temperature",
                                             "top_p",
                                             "top_k",
                                             "min_p",
                                             "seed",
                                             "repetition_penalty",
                                             "presence_penalty",
                                             "frequency_penalty",
                                             "stream",
                                             "stream_options",
                                             "parallel_tool_calls",
                                             "chat_template_kwargs",
                                             "user",
                                             "safety_identifier",
                                             "prompt_cache_key",
                                             "cache_salt",
                                             "store",
                                             "service_tier",
                                             "prompt_cache_retention"};

std::string text_of(const JsonView& content) {
  if (content.is_string()) return content.string();
  std::string text;
  for (const JsonView& part : content.items()) {
    if (!part.at("type").string().ends_with("text")) part.fail("is not text", "give only text");
    text += (text.empty() ? "" : "\n") + part.at("text").string();
  }
  return text;
}

/// An assistant's thinking, text and calls are items of their own here, and one message in a chat.
void add_item(const JsonView& item, Json& messages) {
  const auto assistant_without = [&](const std::vector<const char*>& keys) -> Json& {
    const auto is_taken = [&](const char* key) { return messages.back().contains(key); };
    if (messages.empty() || messages.back()["role"] != "assistant" || std::ranges::any_of(keys, is_taken))
      messages.push_back({{"role", "assistant"}});
    return messages.back();
  };
  const std::string type = item.string_or("type", "message");
  if (type == "message" && item.at("role").string() == "assistant") {
    assistant_without({"content"})["content"] = text_of(item.at("content"));
  } else if (type == "message") {
    messages.push_back({{"role", item.at("role").string()}, {"content", text_of(item.at("content"))}});
  } else if (type == "reasoning") {
    if (const std::optional<JsonView> content = item.find("content"))
      assistant_without({"reasoning_content", "content", "tool_calls"})["reasoning_content"] =
          text_of(*content);
  } else if (type == "function_call") {
    assistant_without({})["tool_calls"].push_back(
        {{"id", item.at("call_id").string()},
         {"function", {{"name", item.at("name").string()}, {"arguments", item.at("arguments").string()}}}});
  } else if (type == "function_call_output") {
    messages.push_back({{"role", "tool"},
                        {"tool_call_id", item.at("call_id").string()},
                        {"content", text_of(item.at("output"))}});
  } else {
    item.at("type").fail("is not supported",
                         "give only messages, reasoning, and functions' calls and outputs");
  }
}

Json read_input(Parameters& parameters) {
  Json messages = Json::array();
  if (const auto instructions = parameters.text("instructions"))
    messages.push_back({{"role", "system"}, {"content", *instructions}});
  const JsonView input = parameters.require("input");
  if (input.is_string()) {
    messages.push_back({{"role", "user"}, {"content", input.string()}});
    return messages;
  }
  if (!input.is_array() || input.value().empty())
    parameters.refuse("input", "must be a string, or a list that is not empty");
  for (const JsonView& item : input.items()) add_item(item, messages);
  return messages;
}

/// A chat keeps the members of a tool, a choice or a format under the name of its type.
Json nested(const JsonView& flat) {
  if (!flat.is_object()) return flat.value();
  const std::string& type = flat.at("type").string();
  return {{"type", type}, {type, flat.value()}};
}

}  // namespace

Parameters as_chat_parameters(Parameters& parameters) {
  for (const char* name : {"previous_response_id", "conversation"}) {
    if (parameters.take(name))
      parameters.refuse(name,
                        "is not supported, since nothing is stored; send the whole conversation as 'input'",
                        "unsupported_parameter");
  }
  Json chat = {{"messages", read_input(parameters)}};
  for (const char* name : kSharedParameters) {
    if (const std::optional<JsonView> value = parameters.take(name)) chat[name] = value->value();
  }
  if (const auto limit = parameters.integer("max_output_tokens", 1, INT32_MAX)) chat["max_tokens"] = *limit;
  if (const std::optional<JsonView> tools = parameters.take("tools")) {
    for (const JsonView& tool : tools->items()) chat["tools"].push_back(nested(tool));
  }
  if (const std::optional<JsonView> choice = parameters.take("tool_choice"))
    chat["tool_choice"] = nested(*choice);
  if (std::optional<Parameters> text = parameters.object("text")) {
    if (const std::optional<JsonView> format = text->take("format"))
      chat["response_format"] = nested(*format);
    text->refuse_the_rest({{{"verbosity", R"("medium")"}}});
  }
  if (std::optional<Parameters> reasoning = parameters.object("reasoning")) {
    if (const auto effort = reasoning->text("effort")) chat["reasoning_effort"] = *effort;
    reasoning->take("summary");  // the thinking is given whole
    reasoning->refuse_the_rest();
  }
  parameters.refuse_the_rest(kNeutralValues);
  return Parameters::parse(compact_json(chat));
}

}  // namespace bitfold::server
