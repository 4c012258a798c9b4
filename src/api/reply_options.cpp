#include "api/reply_options.h"

#include "base/json/json.h"
#include "base/strings.h"
#include "bitfold/error.h"

namespace bitfold {
namespace {

Json parse_value(const std::string& text, const std::string& origin) {
  // As a string, Python's False would be true.
  if (text == "True" || text == "False") return text == "True";
  if (text == "None") return nullptr;
  try {
    return parse_json(text, origin);
  } catch (const Error&) {
    if (text.starts_with('[') || text.starts_with('{')) {
      throw UsageError(origin, "its value is not valid JSON",
                       "correct it, or put it in double quotes if it is text");
    }
    return text;
  }
}

std::optional<JsonView> json_of(const Options& options, const std::string& name) {
  const std::optional<std::string> given = options.text(name);
  if (!given) return std::nullopt;
  return trim(*given).find_first_of("{[") == 0 ? JsonView::parse(*given, name) : JsonView::read(*given);
}

}  // namespace

OptionSpec variable_option() {
  return {
      .name = "--var",
      .value = "NAME=VALUE",
      .help =
          "Set a variable of the chat template, such as enable_thinking=false; VALUE is JSON or plain text",
      .repeatable = true};
}

JsonView template_variables(const Options& options, const std::optional<JsonView>& request) {
  Json variables = Json::object();
  if (request) {
    if (const auto more = request->find("chat_template_kwargs")) {
      if (!more->is_object()) more->fail("is not an object", "give each variable by its name");
      variables = more->value();
    }
    for (const char* name : {"tools", "documents"}) {
      const std::optional<JsonView> list = request->find(name);
      if (list && !list->is_array()) list->fail("is not a list", "put it in square brackets");
      if (list) variables[name] = list->value();
    }
  }
  for (const std::string& setting : options.list("--var")) {
    const size_t equals = setting.find('=');
    if (equals == 0 || equals == std::string::npos) {
      throw UsageError("--var " + setting, "it is not NAME=VALUE",
                       "write, for instance, enable_thinking=false");
    }
    const std::string name = setting.substr(0, equals);
    variables[name] = parse_value(setting.substr(equals + 1), "--var " + name);
  }
  return JsonView::parse(dump_json(variables, -1), "--var");
}

OptionSpec schema_option() {
  return {"--json-schema", "FILE", "Answer in JSON that follows this schema: a file, or the schema itself"};
}

std::optional<JsonView> json_schema(const Options& options) { return json_of(options, schema_option().name); }

OptionGroup reply_options() {
  return {"Replies",
          {schema_option(),
           {"--tools", "FILE",
            "Functions that the model may call, as OpenAI lists them: a file, or the list itself"},
           {"--tool-choice", "WHICH", "auto (default), none, required, or the name of the tool to call"},
           variable_option(),
           special_tokens_option()}};
}

ReplyRules reply_rules(const Options& options) {
  const std::string choice = options.text("--tool-choice").value_or("auto");
  const bool requires_call = choice != "auto" && choice != "none";
  return {.tools = choice == "none" ? std::nullopt : json_of(options, "--tools"),
          .requires_call = requires_call,
          .required_tool = requires_call && choice != "required" ? std::optional(choice) : std::nullopt,
          .schema = json_schema(options),
          .variables = template_variables(options),
          .special_tokens = special_tokens_in_messages(options)};
}

}  // namespace bitfold
